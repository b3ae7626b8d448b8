"""`gpu-sum add` on inputs whose types differ, and on results of another type."""

import itertools

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness.adding import Adder, add_fixture, assert_equal
from harness.judge import FLOATS, MIB, TYPES, any_bits, expected, operands

OUT = "-o", "out.safetensors"
WEIGHT = {"w": np.float32([1, 2])}  # makes a file a model
NUMPY_TYPES = [*(dtype.str for name, dtype in TYPES.items() if name != "bf16"), "?", "c8", "c16"]

add = add_fixture()


def result(add):
    return load_file(add.folder / OUT[1])


def test_arrays_take_numpys_promotion(here):
    values = np.array([[0, 1, 50], [7, 0, 1]])
    for kinds in [*itertools.combinations(NUMPY_TYPES, 2), ("i1", "u1", "f2")]:
        arrays = [values.astype(kind) for kind in reversed(kinds)]
        assert_equal(here.sum(arrays), sum(arrays).astype(np.result_type(*arrays)))


def test_a_dark_frame_on_each_device(tmp_path, worker):
    arrays = [any_bits("u16", 3 * MIB + 5), operands("f32", 3 * MIB + 5)[0]]
    total = Adder(tmp_path, worker.ipc).sum(arrays, "--weights=1,-1", "--verify")
    assert_equal(total, expected(arrays, [1, -1]))


def test_real_and_complex_arrays_in_both_orders(add):
    real = np.asfortranarray(any_bits("i16", 301 * 303).reshape(301, 303))
    waves = (real.T.reshape(real.shape) * (0.5 + 1j)).astype("c8", order="C")
    assert_equal(add.sum([real, waves]), real + waves)


def test_signed_and_unsigned_64_bit_integers_can_sum_exactly(add):
    arrays = [np.uint64([2**64 - 1, 2**63 + 1]), np.int64([-(2**63), -4])]
    assert_equal(add.sum(arrays, "--out-dtype=i64"), np.int64([2**63 - 1, 2**63 - 3]))


@pytest.mark.parametrize("name", ["i32", "u64", "i64", "f32", "f64"])
@pytest.mark.parametrize("out_type", ["f16", "f32", "f64"])
def test_one_array_is_converted(here, name, out_type):
    array = any_bits(name, 999)
    assert_equal(here.sum([array], f"--out-dtype={out_type}"), expected([array], out_type=out_type))


def test_a_model_keeps_the_first_inputs_types_on_each_device(tmp_path, worker):
    add, models = Adder(tmp_path, worker.ipc), [{}, {}, {}]
    for seed, kinds in enumerate(itertools.product(FLOATS, FLOATS, ["bf16", "f32"])):
        for number, (model, kind) in enumerate(zip(models, kinds, strict=True)):
            model[str(kinds)] = operands(kind, 9001 + seed, 3, seed)[number]
    add.run(*add.save_models(*models), *OUT, "--weights=1,0.7,-0.7", "--verify")
    for name, array in result(add).items():
        arrays = [model[name] for model in models]
        assert array.dtype == arrays[0].dtype
        assert_equal(array, expected(arrays, [1, 0.7, -0.7], out_type=array.dtype))


@pytest.mark.parametrize("kinds", [*itertools.permutations(["bf16", "f16", "f64"], 2)], ids=str)
def test_masks_and_nans_are_judged_across_types(here, kinds):
    mask = np.triu(np.full((40, 40), -np.inf))
    masks = [mask.astype(TYPES[kind]) for kind in kinds]
    here.run(*here.save_models(*({"x": array} for array in masks)), *OUT, "--weights=1,-1")
    assert_equal(result(here)["x"], masks[0])
    masks[1][0, 30] = 2
    message = here.refuse(*here.save_models(*({"x": array} for array in masks)), *OUT)
    assert "element 30 (at [0, 30]) of tensor 'x' is -inf, but 2 in 1.safetensors" in message


def test_a_weight_too_large_for_the_narrower_type_is_refused(add):
    names = add.save_models({"w": np.float32([1, 70000])})
    assert "element 1 of tensor 'w' overflows f16" in add.refuse(*names, *OUT, "--out-dtype=f16")


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        (np.int32([-1, 5]), np.int64([-1, 5]), np.int32([-1, 5])),
        (np.int8([0, 0]), np.uint64([3, 5]), np.int8([3, 5])),
        (np.int16([100]), np.uint8([200]), np.int16([300])),
        (np.int8([-1, 5]), np.uint8([255, 5]), "differs from that in"),
        (np.int64([-1, 5]), np.uint64([2**64 - 1, 5]), "differs from that in"),
        (np.int8([0, 0]), np.int32([3, 500]), "element 1 of tensor 'x' overflows i8"),
        (np.float16([1, 2]), np.int8([1, 2]), "has the type i8, but f16 in 0.safetensors"),
    ],
)
def test_a_models_integers_are_compared_by_value(here, first, second, outcome):
    names = here.save_models(WEIGHT | {"x": first}, WEIGHT | {"x": second})
    if isinstance(outcome, str):
        assert outcome in here.refuse(*names, *OUT)
    else:
        here.run(*names, *OUT)
        assert_equal(result(here)["x"], outcome)
