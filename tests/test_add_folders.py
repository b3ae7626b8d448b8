"""`gpu-sum add` on models in folders, as Hugging Face lays them out."""

import functools
import json
import resource
import signal

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from harness.adding import INDEX, Adder, add_fixture, assert_equal, load_folder, save_folder
from harness.fake import FakeWorker, honest
from harness.judge import MIB, expected, operands
from harness.programs import run, wait_for

add = add_fixture()


def make_models(number, count=3001):
    models = [{"ids": np.arange(7), "none": np.float32([])} for _ in range(number)]
    for seed, kind in enumerate(["bf16", "f32", "bf16", "f16", "f32", "bf16"]):
        for model, array in zip(models, operands(kind, count + seed, number, seed), strict=True):
            model[f"layer.{seed}"] = array
    return models


def assert_sum(result, models, **how):
    assert result.keys() == models[0].keys()
    assert_equal(result.pop("ids"), models[0]["ids"])
    for name, array in result.items():
        assert_equal(array, expected([model[name] for model in models], **how))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def save_pair(add, count=3001):
    models = make_models(2, count)
    save_folder(add.folder / "a", models[0], 3)
    save_folder(add.folder / "b", models[1], 2)
    return models


def test_inputs_may_be_sharded_in_any_way_and_the_first_is_the_template(add):
    models = make_models(4, 300_001)
    for name, model, shards in zip("abc", models[:3], [3, 5, 0], strict=True):
        save_folder(add.folder / name, model, shards)
    (file,) = add.save_models(models[3])
    add.run("a", f"b/{INDEX}", "c/", file, "--weights=1,2,-1,0.5", "-o", "out/", "--verify")
    assert files_in(add.folder / "out") == files_in(add.folder / "a")
    ours, theirs = (json.loads((add.folder / name / INDEX).read_text()) for name in ("out", "a"))
    assert ours == theirs
    assert_sum(load_folder(add.folder / "out"), models, weights=[1, 2, -1, 0.5])
    for shard in (add.folder / "out").glob("*.safetensors"):
        with safe_open(shard, "np") as opened:
            assert opened.metadata() == {"format": "pt"}


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_model_in_one_file_gets_no_index(here, name):
    models = save_pair(here)
    save_folder(here.folder / "one", models[0], 0)
    (here.folder / "one/model.safetensors").rename(here.folder / "one" / name)
    here.run("one", "b", "-o", "out")
    assert files_in(here.folder / "out") == [name]
    assert_sum(load_file(here.folder / "out" / name), models)


def test_an_output_that_is_named_like_a_file_is_one(here):
    models = save_pair(here)
    here.run("a", "b", "-o", "out.safetensors")
    assert_sum(load_file(here.folder / "out.safetensors"), models)


def test_a_shard_without_floats_is_still_part_of_a_model(here):
    save_folder(here.folder / "a", {"ids": np.arange(3), "w": np.float32([1])}, 2)
    here.run("a", "a", "-o", "out")
    assert_equal(load_folder(here.folder / "out")["ids"], np.arange(3))


def test_more_shards_than_open_files(here):
    model = {f"layer.{number}": np.float32([number]) for number in range(600)}
    save_folder(here.folder / "a", model, len(model))
    few = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (512, 512))
    here.run("a", "a", "-o", "out", preexec_fn=few)
    assert load_folder(here.folder / "out") == {name: 2 * x for name, x in model.items()}
    assert "'layer.341' overflows f32" in here.refuse("a", "--weights=1e36", "-o", "other")


def test_config_and_tokenizer_are_copied_but_no_other_weights(here):
    save_pair(here)
    wanted = ["config.json", "vocab.txt", "spiece.model", "LICENSE", "1_Pooling/config.json"]
    stale = ["onnx/config.json", "onnx/model.onnx", "pytorch_model.bin", "tf_model.h5", "x.new"]
    stale += ["pytorch_model.bin.index.json", "consolidated.safetensors", ".git/notes.txt"]
    shards = files_in(here.folder / "a")
    for name in wanted + stale:
        (path := here.folder / "a" / name).parent.mkdir(exist_ok=True)
        path.write_text(name * 9000)
    line = here.run("a", "b", "-o", "out")
    assert "left out other files ('consolidated.safetensors', 'onnx', 'pytorch_model.bin'" in line
    assert files_in(here.folder / "out") == sorted(shards + wanted)
    assert all((here.folder / "out" / name).read_text() == name * 9000 for name in wanted)


def test_the_config_and_the_index_follow_out_dtype(here):
    models = save_pair(here)
    config = '{"eps": 1e-12, "torch_dtype" : "%s", "text": {"dtype": "%s"}, "max": Infinity}\n'
    (here.folder / "a/config.json").write_text(config % ("bfloat16", "float16"))
    here.run("a", "b", "-o", "out", "--out-dtype=f32")
    assert (here.folder / "out/config.json").read_text() == config % ("float32", "float32")
    assert_sum(load_folder(here.folder / "out"), models, out_type="f32")


@pytest.mark.parametrize("first", ["a", f"a/{INDEX}"])
def test_the_links_of_a_cache_are_followed(here, first):
    models = save_pair(here)
    (here.folder / "a/config.json").write_text("{}")
    (here.folder / "blobs").mkdir()
    for number, path in enumerate(list((here.folder / "a").iterdir())):
        path.rename(here.folder / f"blobs/{number}")
        path.symlink_to(f"../blobs/{number}")
    here.run(first, "b", "-o", "out")
    assert_sum(load_folder(here.folder / "out"), models)
    assert (here.folder / "out/config.json").read_text() == "{}"
    assert not any(path.is_symlink() for path in (here.folder / "out").iterdir())


def test_an_empty_folder_is_replaced_through_a_link_and_keeps_its_mode(here):
    models = save_pair(here)
    (here.folder / "real").mkdir(0o710)
    (here.folder / "out").symlink_to("real")
    here.run("a", "b", "-o", "out")
    assert_sum(load_folder(here.folder / "real"), models)
    assert (here.folder / "real").stat().st_mode & 0o777 == 0o710


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("a", "a: the folder is not empty"),
        ("kept", "kept: the folder is not empty"),
        ("kept/.notes", "Not a directory"),
        ("gone/out", "No such file"),
    ],
)
def test_no_file_is_ever_replaced_by_a_folder(here, out, cause):
    save_pair(here)
    (here.folder / "kept").mkdir()
    (here.folder / "kept/.notes").write_text("mine")
    before = files_in(here.folder)
    assert cause in here.refuse("a", "b", "-o", out)
    assert files_in(here.folder) == before


SHARD = "model-00001-of-00002.safetensors"
BAD_INDEXES = {
    "in '../0.safetensors', which is not the name of a file": {"w": "../0.safetensors"},
    "in '/0.safetensors', which is not the name of a file": {"w": "/0.safetensors"},
    "in '..', which is not": {"w": ".."},
    f"in '{SHARD}', which is not": {"w": f"{SHARD}\0/x"},
    "in '?', which is not": {"w": 1},
    "has no weight_map": [],
    "gone: cannot open": {"w": "gone"},
    f"tensor 'x' in {SHARD}, which does not hold it": {"w": SHARD, "x": SHARD},
    f"tensor 'w' is in {SHARD}, but the index puts it in twin": {"w": "twin", "x": SHARD},
    "tensor 'w' is in twin and in an earlier shard too": {"w": SHARD, "x": "twin"},
    "array is a .npy file": {"w": "array"},
    "over 1024 shards": {str(number): str(number) for number in range(1025)},
}


@pytest.mark.parametrize("cause", BAD_INDEXES)
def test_a_bad_index_is_refused_with_the_cause(here, cause):
    model = {"w": np.float32([1])}
    here.save_models(model)
    save_folder(folder := here.folder / "a", model | {"x": model["w"]}, 2)
    (folder / "twin").symlink_to(SHARD)
    (folder / "array").symlink_to(f"../{here.save(1)[0]}")
    (folder / INDEX).write_text(json.dumps({"weight_map": BAD_INDEXES[cause]}))
    assert cause in here.refuse("a", "a", "-o", "out")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["pytorch_model.bin"], "no .safetensors file"),
        ([SHARD], "but no index"),
        (["x.safetensors", "y.safetensors"], "holds both x.safetensors and y.safetensors"),
        ([INDEX], "the index is damaged"),
    ],
)
def test_a_folder_without_one_whole_model(here, names, cause):
    (here.folder / "a").mkdir()
    for name in names:
        (here.folder / "a" / name).touch()
    assert cause in here.refuse("a", "a", "-o", "out")


def test_a_failure_at_any_step_leaves_nothing(here):
    models = save_pair(here)
    models[1]["layer.3"][-1] = np.nan  # in the last shard of a
    save_folder(here.folder / "diverged", models[1], 2)
    assert "is NaN" in here.refuse("a", "diverged", "-o", "out")
    (here.folder / "a/config.json").write_text("{}")
    (here.folder / "a/vocab.txt").write_bytes(bytes(2 * MIB))
    small = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (MIB, MIB))
    assert "File too large" in here.refuse("a", "b", "-o", "out", preexec_fn=small)
    (here.folder / "a/tokenizer.json").symlink_to("gone")
    assert "a/tokenizer.json: cannot open" in here.refuse("a", "b", "-o", "out")


def test_a_signal_after_the_first_shard_leaves_nothing(tmp_path):
    with FakeWorker(lambda request: honest(request) if len(fake.sums) < 2 else []) as fake:
        add = Adder(tmp_path, fake.tcp)
        save_folder(tmp_path / "a", dict.fromkeys("xyz", np.float32([1])), 3)
        with add.start("a", "a", "-o", "out") as process:
            wait_for(lambda: len(fake.sums) >= 2, "the sum to stall")
            process.send_signal(signal.SIGTERM)
    assert (process.returncode, add.listing()) == (-signal.SIGTERM, ["a"])


def test_a_total_takes_folders_and_counts_the_hits_of_bools(here, start_worker):
    def total(*args):
        run("gpu-sum", "total", *args, "--endpoint", worker.tcp, cwd=here.folder, check=True)

    worker, models = start_worker(), save_pair(here)
    for name, inputs in ("m.safetensors", ["a", f"b/{INDEX}"]), ("h.npy", here.save([True]) * 2):
        total("create", name)
        for path in inputs:
            total("push", name, path)
        total("pull", name, "-o", name)
    assert_sum(load_file(here.folder / "m.safetensors"), models)
    assert here.load("h.npy").tolist() == [2]


def test_an_output_file_never_replaces_a_shard_of_an_input(add):
    save_pair(add)
    shard = next((add.folder / "b").glob("*.safetensors"))
    before = shard.read_bytes()
    assert "would replace a file of the model b" in add.refuse("a", "b", "-o", shard)
    assert shard.read_bytes() == before
