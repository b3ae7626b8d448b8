"""`gpu-sum add` on models whose tensors differ in name or shape."""

import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness.adding import add_fixture, assert_equal

OUT = "-o", "out.safetensors"
ONE = np.ones(4, "f2")

add = add_fixture()


def assert_result(add, tensors):
    result = load_file(add.folder / OUT[1])
    assert result.keys() == tensors.keys()
    for name, array in tensors.items():
        assert_equal(result[name], array)


def encoder(prefix, norm, value):
    parts = ["attention.weight", "attention.bias", *(f"norm.{part}" for part in norm)]
    return {f"{prefix}layer.{i}.{part}": ONE * value for i in range(3) for part in parts}


@pytest.mark.parametrize("out_type", ["f2", "f4"])
def test_missing_copy_takes_the_first_inputs_tensor_unweighted(add, out_type):
    mask = np.float16([-0.0, -np.inf, np.nan])
    first = {"w": ONE, "head": 3 * ONE, "mask": mask, "vocab": 5 * ONE, "ids": np.arange(3)}
    second = first | {"vocab": np.ones(5, "f2"), "other": ONE}
    third = {"w": 2 * ONE, "vocab": ONE}
    args = "--missing=copy", "--weights=2,1,1", "--mean", f"--out-dtype={np.dtype(out_type)}"
    lines = add.run(*add.save_models(first, second, third), *OUT, *args, "--verify").splitlines()
    floats = {name: array.astype(out_type) for name, array in (first | {"w": ONE * 1.25}).items()}
    assert_result(add, floats | {"ids": first["ids"]})
    assert lines[0].startswith("summed 1 tensor; copied 4 tensors")
    assert lines[2:4] == [
        "1.safetensors has 1 tensor in another shape, copied from the first input: "
        "'vocab' ([5], not [4])",
        "1.safetensors has 1 tensor that the first input lacks, ignored: 'other'",
    ]
    start, names = lines[4].split(": ")
    assert start == "2.safetensors lacks 3 tensors, copied from the first input"
    assert sorted(names.split(", ")) == ["'head'", "'ids'", "'mask'"]


def test_missing_copy_lists_every_name(here):
    heads = {f"head\n{number}": ONE for number in range(200)}
    text = here.run(*here.save_models({"w": ONE} | heads, {"w": ONE}), *OUT, "--missing=copy")
    assert all(f"'head?{number}'" in text for number in range(200))


def test_missing_copy_fails_if_nothing_is_left_to_sum(here):
    ids = {"ids": np.arange(3)}
    names = here.save_models(ids | {"w": ONE}, ids | {"module.w": ONE})
    message = here.refuse(*names, *OUT, "--missing=copy")
    assert "nothing is left to sum" in message and message.endswith("add: --rename module.=\n")


@pytest.mark.parametrize("rename", ["module.=", "=module.", "w=module.w", "module.w=w"])
@pytest.mark.parametrize("first", ["w", "module.w"])
def test_a_rename_works_whichever_input_needs_it(here, rename, first):
    (second,) = {"w", "module.w"} - {first}
    here.run(*here.save_models({first: ONE}, {second: 2 * ONE}), *OUT, "--rename", rename)
    assert_result(here, {first: 3 * ONE})


def test_renames_apply_in_turn_and_everywhere_in_a_name(here):
    names = here.save_models({"a.x.a": ONE}, {"c.x.b": ONE})
    here.run(*names, *OUT, "--rename=c=b", "--rename=b=a")
    assert_result(here, {"a.x.a": 2 * ONE})


def test_a_rename_may_not_merge_two_tensors(here):
    names = here.save_models({"w": ONE}, {"w": ONE, "ema.w": ONE})
    message = here.refuse(*names, *OUT, "--rename=ema.=", "--missing=copy")
    assert "1.safetensors: --rename gives" in message and "'ema.w'" in message


def test_the_error_counts_the_differences_and_shows_a_few(here):
    first = {"w": ONE, "vocab": ONE} | {f"head{i}": ONE[:1] for i in range(5)}
    second = {"w": ONE, "vocab": ONE[:3], "other": ONE}
    lines = here.refuse(*here.save_models(first, *[second] * 6), *OUT).splitlines()
    assert lines[0] == (
        "gpu-sum: the tensors differ from those of 0.safetensors: "
        "30 missing, 6 in another shape, 6 extra"
    )
    assert lines[1].startswith("1.safetensors lacks 5 tensors: 'head")
    assert lines[1].count("'head") == 3 and lines[1].endswith(", ...")
    assert lines[2:4] == [
        "1.safetensors has 1 tensor in another shape: 'vocab' ([3], not [4])",
        "1.safetensors has 1 tensor that the first input lacks: 'other'",
    ]
    assert lines[-2:] == ["and 2 more of the inputs differ", "to match them, add: --missing copy"]


OLD, NEW = ("gamma", "beta"), ("weight", "bias")


@pytest.mark.parametrize(
    "styles",
    [
        [("", NEW), ("bert.", NEW)],
        [("bert.", NEW), ("bert.", OLD)],
        [("transformer.", OLD), ("model.", NEW)],
        [("bert.", OLD), ("", NEW), ("_orig_mod.bert.", NEW)],
    ],
    ids=str,
)
@pytest.mark.parametrize("heads", [False, True])
def test_the_suggested_options_work(here, styles, heads):
    models = [encoder(prefix, norm, 1) for prefix, norm in styles]
    for number, model in enumerate(models if heads else []):
        model |= {f"head{number}.{part}": ONE[:2] for part in NEW}
    names = here.save_models(*models)
    advice = shlex.split(here.refuse(*names, *OUT).split("add:")[-1])
    assert ("--missing" in advice) == heads
    here.run(*names, *OUT, *advice)
    assert_result(here, models[0] | encoder(*styles[0], len(styles)))


@pytest.mark.parametrize("name", ["v", "$(x).w"])
def test_nothing_is_suggested_that_would_fail_or_that_a_shell_would_run(here, name):
    assert "add:" not in here.refuse(*here.save_models({"w": ONE}, {name: ONE}), *OUT)


def test_a_spelling_is_not_guessed_where_two_would_fit(here):
    names = here.save_models(encoder("", NEW, 1), encoder("", ("scale", "shift"), 1))
    assert here.refuse(*names, *OUT).endswith("add: --missing copy\n")


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["--missing=zero"], 2, "error or copy"),
        (["--rename=a"], 2, "OLD=NEW"),
        (["--rename=a=b"] * 65, 2, "64 times"),
        (["--rename=a=" + "b" * 256], 2, "255 bytes"),
        (["--rename=a=b"], 1, "--rename is for .safetensors files"),
        (["--missing=copy"], 1, "--missing copy is for .safetensors files"),
    ],
)
def test_wrong_options(here, args, code, cause):
    assert cause in here.refuse(*here.save(1, 2), "-o", "out.npy", *args, code=code)


def test_one_input_is_enough(add):
    (name,) = add.save_models({"w": ONE, "ids": np.arange(3), "mask": np.float16([-np.inf])})
    add.run(name, *OUT, "--weights=-0.5", "--out-dtype=f32")
    half, mask = np.full(4, -0.5, "f4"), np.float32([-np.inf])
    assert_result(add, {"w": half, "ids": np.arange(3), "mask": mask})
