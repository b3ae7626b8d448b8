"""`gpu-sum add` on any number of frames gives the bits of one long sum."""

import numpy as np
import pytest
from numpy.lib.format import open_memmap

from harness.adding import Adder, add_fixture, assert_equal
from harness.judge import MIB, TYPES, any_bits, expected, operands
from harness.sanitizer import measures_memory

OUT = "-o", "out.npy"

add = add_fixture()


def cube(name, frames, shape=(3, 7), seed=0):
    """Frames whose sum fits their type. Floats have many sizes, so their order matters."""
    size = int(np.prod(shape))
    values = np.array(operands(name, size, frames, seed))
    if name[0] == "f":
        values *= np.random.default_rng(seed).choice([1, 2**-9, 2**7], values.shape).astype("f2")
    return values.reshape(frames, *shape)


def long_sum(cubes, weights=None, **how):
    frames = [frame.ravel() for cube in cubes for frame in cube]
    each = weights and np.repeat(weights, [len(cube) for cube in cubes])
    return expected(frames, each, **how).reshape(cubes[0].shape[1:])


def options(weights=None, mean=False, out_type=None, overflow="error"):
    words = ["--stack", f"--overflow={overflow}"] + ["--mean"] * mean
    words += [f"--weights={weights}"] * bool(weights)
    return words + [f"--out-dtype={out_type}"] * bool(out_type)


def check(add, cubes, *args, **how):
    assert_equal(add.sum(cubes, *options(**how), *args), long_sum(cubes, **how))


@pytest.mark.parametrize("name", ["u16", "f32"])
def test_many_batches_and_slabs_on_each_device(tmp_path, worker, name):
    cubes = [cube(name, frames, (131, 67), frames) for frames in (700, 333)]
    before = sum(worker.bytes_added().values())
    check(Adder(tmp_path, worker.ipc), cubes, "--verify", mean=True, out_type="f32")
    assert sum(worker.bytes_added().values()) - before > cubes[0].nbytes


@pytest.mark.parametrize("name", [name for name in TYPES if name != "bf16"])
@pytest.mark.parametrize(
    "how",
    [{}, {"mean": True, "out_type": "f64"}, {"weights": [0.1, -0.3], "out_type": "f16"}],
    ids=str,
)
def test_every_type_past_the_most_operands(here, name, how):
    whole = cube(name, 2100)
    check(here, [whole[:1500], whole[1500:]], **how)


@pytest.mark.parametrize("frames", [1, 2, 3, 1023, 1024, 1025, 2047])
def test_any_number_of_frames(add, frames):
    check(add, [cube("f64", frames)], mean=True)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (40_001,), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_any_shape_of_frame(here, shape, order):
    frames = 70 if shape == (40_001,) else 3100
    check(here, [np.array(cube("f32", frames, shape), order=order)])


@pytest.mark.parametrize("orders", ["FF", "CF", "FCF"])
@pytest.mark.parametrize("shape", [(300,), (19, 23)])
def test_files_of_several_types_and_orders(add, orders, shape):
    kinds = [("i16", 1100), ("f64", 1), ("u8", 5)]
    cubes = [np.array(cube(*kinds[i], shape), order=order) for i, order in enumerate(orders)]
    cubes.append(np.zeros((0, *shape), "u1"))
    swapped = [array.astype(array.dtype.newbyteorder(">")) for array in cubes]
    assert_equal(add.sum(swapped, "--stack"), long_sum(cubes))


@pytest.mark.parametrize("order", "CF")
def test_complex_frames(here, order):
    real, imaginary = cube("f32", 1100), cube("f32", 1100, seed=1)
    result = here.sum([np.array(real + 1j * imaginary, "c8", order=order)], "--stack")
    assert_equal(result.real, long_sum([real]))
    assert_equal(result.imag, long_sum([imaginary]))


def test_more_files_than_one_sum_takes(add):
    frames = list(cube("f32", 1100))
    weights = [1 / (number + 1) for number in range(len(frames))]
    result = add.sum(frames, f"--weights={weights}", "--mean")
    assert_equal(result, expected(frames, weights, mean=True))


@pytest.mark.parametrize("name", ["i8", "i64"])
def test_only_the_total_has_to_fit(add, name):
    most = np.iinfo(TYPES[name]).max
    frames = np.repeat(np.array([[most, -most], [-most, most]], TYPES[name]), 1500, axis=0)
    assert_equal(add.sum([frames[:-1]], "--stack"), frames[0])
    message = add.refuse(*add.save(frames[:-2]), *OUT, "--stack")
    assert f"element 0 overflows {name}" in message


@pytest.mark.parametrize("name", ["u8", "i32", "u64", "i64"])
@pytest.mark.parametrize("overflow", ["wrap", "saturate"])
def test_overflow_modes(here, name, overflow):
    check(here, [any_bits(name, 1100 * 9).reshape(1100, 9)], overflow=overflow)


def test_a_mean_of_64_bit_integers_is_exact_or_refused(here):
    frames = np.arange(1100 * 3).reshape(1100, 3) ** 3
    check(here, [frames], mean=True)
    frames[0, 1], frames[-1, 1] = 2**53 + 1, -(2**53)
    assert "element 1 overflows i64" in here.refuse(*here.save(frames), *OUT, "--stack", "--mean")


def test_negative_zeros_stay_negative(add):
    assert np.signbit(add.sum([np.full((1100, 2), -0.0)], "--stack")).all()


def test_bools_count_hits(add):
    hits = np.random.default_rng(0).random((1100, 4, 5)) < 0.9
    odd_bytes = (hits * np.uint8(255)).view(bool)
    assert_equal(add.sum([odd_bytes], "--stack"), hits.sum(0))
    assert_equal(add.sum([hits], "--stack", "--mean"), hits.mean(0))
    assert_equal(add.sum(hits[:3], "--out-dtype=u8"), hits[:3].sum(0, "u1"))


def test_a_weight_counts_for_each_frame_of_its_file(here):
    cubes = [cube("f32", 3), cube("f32", 1)]
    check(here, cubes, weights=[1, -1], mean=True)
    assert "sum to zero" in here.refuse("0.npy", "1.npy", *OUT, *options([1, -3], mean=True))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([()], "0.npy: holds a single number"),
        ([(0, 2), (0, 2)], "there are no frames"),
        ([(3, 2, 2), (2, 2)], "1.npy: a frame has the shape [2], but [2, 2] in 0.npy"),
    ],
)
def test_files_that_are_no_stack(here, shapes, cause):
    assert cause in here.refuse(*here.save(*map(np.zeros, shapes)), *OUT, "--stack")


def test_models_are_not_stacked_and_keep_their_limit(here):
    names = here.save_models({"w": np.zeros((2, 2))})
    assert "--stack is for .npy files" in here.refuse(*names, "-o", "out", "--stack")
    assert "the limit is 1024 .safetensors inputs" in here.refuse(*names * 1025, "-o", "out")


@measures_memory
def test_a_stack_larger_than_the_memory_bound(here):
    """The file is sparse."""
    frames = open_memmap(here.folder / "a.npy", "w+", "u2", (1200, 512, 512))
    frames[[0, 600, -1], 300, 7] = 60_000
    assert here.peak_memory("a.npy", *OUT, "--stack", "--out-dtype=u32") < 64 * MIB
    assert here.load()[300, 7] == here.load().sum() == 180_000
