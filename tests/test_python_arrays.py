"""The Python package's sums, on every kind and layout of array."""

import array
import ctypes
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.judge import MIB, TYPES, assert_same, expected, operands
from harness.package import gpusum
from harness.programs import ROOT


@pytest.fixture
def client(python_client):
    return python_client


class OnlyDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class FirstDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class WithArrayAPI(OnlyDLPack):
    def __array_namespace__(self):
        return WithArrayAPI

    @staticmethod
    def asarray(values):
        return WithArrayAPI(values)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


# Each gives a new, writable array with the same values.
LAYOUTS = {
    "c": np.copy,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("type_name", TYPES)
def test_every_type_is_added(client, type_name):
    a, b = operands(type_name, 1001)
    assert_same(client.add(a, b), expected([a, b]))


def test_complex_numbers_are_summed_by_parts(client):
    a, b = np.array([[1 + 2j, 3], [5j, -1 - 1j]], np.complex64)
    assert client.sum([a, b], weights=[2, 1], dtype=complex).tolist() == [2 + 9j, 5 - 1j]


def test_a_sum_takes_weights_a_mean_and_a_wider_type(client):
    arrays, weights = operands("u16", 5000, number=5), [1, 2.5, 0, 3, np.float32(4)]
    result = client.sum(iter(arrays), weights, mean=True, dtype="float32")
    assert_same(result, expected(arrays, weights, True, "f32"))


def test_a_stack_is_summed_along_its_first_axis(client):
    assert client.sum(np.arange(6).reshape(3, 2)).tolist() == [6, 9]


def test_overflow_is_an_error_unless_a_mode_says_otherwise(client):
    pair = [np.array([1, 200], np.uint8)] * 2
    with pytest.raises(gpusum.RangeError, match="element 1 overflows u8") as raised:
        client.sum(pair)
    assert pickle.loads(pickle.dumps(raised.value)).element == 1
    assert client.sum(pair, overflow="wrap").tolist() == [2, 144]
    assert client.sum(pair, overflow="saturate").tolist() == [2, 255]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_written(client, layout):
    a, b = (x.reshape(30, 40) for x in operands("f32", 1200))
    odd, out = LAYOUTS[layout](a), LAYOUTS[layout](b)
    assert_same(client.add(odd, b), a + b)
    assert client.add(odd, out, out=out) is out
    assert np.array_equal(out, a + b)
    assert np.array_equal(odd, a)


def test_strided_bfloat16_keeps_its_type(client):
    a, b = (x[::3] for x in operands("bf16", 300))
    right = a + b
    assert_same(client.add(a, b), right)
    assert_same(client.add(a, b, out=a).copy(), right)


def test_a_strided_output_leaves_its_gaps_alone(client):
    whole = np.zeros(6)
    client.add(np.ones(3), np.broadcast_to(1.0, 3), out=whole[::2])
    assert whole.tolist() == [2, 0] * 3


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 32])
def test_a_result_has_its_operands_shape(client, shape):
    for a in (
        np.full(shape, 2, "<i4"),
        np.full(shape, 2, ">i4"),
        OnlyDLPack(np.full(shape, 2, "i4")),
    ):
        assert_same(client.add(a, a), np.full(shape, 4, np.int32))


def test_scalars_are_operands(client):
    assert_same(client.add(np.float32(1), np.float32(2)), np.array(3, np.float32))


def test_buffers_come_back_in_their_kind(client):
    numbers = array.array("h", [1, 2])
    assert client.add(numbers, numbers) == array.array("h", [2, 4])
    view = client.add(memoryview(numbers), numbers)
    assert (type(view), view.tolist()) == (memoryview, [2, 4])
    assert client.add(b"\1\2", b"\3\4", out=bytearray(2)) == b"\4\6"
    doubles = (ctypes.c_double * 2)(1, 2)
    assert list(client.add(doubles, doubles, out=doubles)) == [2, 4]


@pytest.mark.parametrize("layout", ["c", "fortran", "reversed"])
def test_dlpack_is_read_and_written(client, layout):
    a, b = (x.reshape(30, 40) for x in operands("i32", 1200))
    out = WithArrayAPI(LAYOUTS[layout](b))
    result = client.add(out, FirstDLPack(LAYOUTS[layout](a)))
    assert_same(result.values, a + b)
    assert client.add(a, out, out=out) is out
    assert np.array_equal(out.values, a + b)


@pytest.mark.parametrize("kind", [np.asarray, memoryview, OnlyDLPack])
def test_arrays_in_c_order_are_not_copied(client, kind):
    values = np.ones(4 * MIB, np.uint8)
    tracemalloc.start()
    client.add(kind(values), kind(values), out=kind(values))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < MIB
    assert (values == 2).all()


def read_only(x):
    x.flags.writeable = False
    return x


ONES, WHOLE = np.ones(4), np.ones(5)
INVALID, WRONG_TYPE = gpusum.InvalidError, gpusum.WrongTypeError


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ([], {}, INVALID, "nothing to sum"),
        ([ONES] * 1025, {}, INVALID, "1 to 1024 operands, not 1025"),
        ([ONES, ONES.reshape(2, 2)], {}, INVALID, "shape (2, 2), but the first operand has (4,)"),
        ([ONES, ONES.astype("f4")], {}, WRONG_TYPE, "is float32, but the first is float64"),
        ([ONES, [1, 2, 3, 4]], {}, WRONG_TYPE, "'list' is not an array"),
        ([ONES, np.ma.array(ONES)], {}, WRONG_TYPE, "masked array"),
        ([ONES > 0] * 2, {}, WRONG_TYPE, "bool arrays cannot be summed"),
        ([ONES.astype(object)] * 2, {}, WRONG_TYPE, "element type object"),
        ([ONES.astype("m8[s]")] * 2, {}, WRONG_TYPE, "element type timedelta64"),
        ([np.timedelta64(1, "s")] * 2, {}, WRONG_TYPE, "element type timedelta64"),
        ([ONES.astype(np.longdouble)] * 2, {}, WRONG_TYPE, "element type float128"),
        ([np.zeros(4, "f4,f4")] * 2, {}, WRONG_TYPE, "element type void64"),
        ([ONES] * 2, {"weights": {0: 0.3, 1: 0.7}}, WRONG_TYPE, "a list of numbers, not dict"),
        ([ONES] * 2, {"dtype": complex}, WRONG_TYPE, "sum of float64 cannot be complex128"),
        ([ONES] * 2, {"dtype": "f32"}, WRONG_TYPE, "'f32' is none of int8"),
        ([ONES] * 2, {"overflow": "clip"}, INVALID, "error, wrap, saturate, not 'clip'"),
        ([ONES] * 2, {"weights": [1]}, INVALID, "one weight for each of the 2"),
        ([ONES] * 2, {"weights": [1, None]}, WRONG_TYPE, "a list of numbers"),
        ([ONES] * 2, {"weights": [1, np.nan]}, INVALID, "not a finite number"),
        ([ONES] * 2, {"out": np.ones(5)}, INVALID, "the output has the shape (5,)"),
        ([ONES] * 2, {"out": np.ones(4, "i8")}, WRONG_TYPE, "is int64, but the sum is float64"),
        ([ONES] * 2, {"out": read_only(np.ones(4))}, INVALID, "read-only"),
        ([ONES] * 2, {"out": read_only(np.ones(8)[::2])}, INVALID, "read-only"),
        ([ONES] * 2, {"out": OnlyDLPack(read_only(np.ones(4)))}, INVALID, "read-only"),
        ([ONES] * 2, {"out": FirstDLPack(np.ones(4))}, INVALID, "read-only"),
        ([b"ab"] * 2, {"out": b"cd"}, INVALID, "read-only"),
        ([ONES[0]] * 2, {"out": ONES[0]}, INVALID, "read-only"),
        ([ONES] * 2, {"out": np.ma.array(np.ones(4))}, WRONG_TYPE, "masked array"),
        ([ONES, WHOLE[1:]], {"out": WHOLE[:4]}, INVALID, "partly overlaps operand 1"),
        ([ONES] * 2, {"out": np.ndarray(4, float, WHOLE, 0, [4])}, INVALID, "overlaps itself"),
    ],
)
def test_a_bad_argument_is_named(client, arrays, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        client.sum(arrays, **options)
    assert (WHOLE == 1).all()


def test_every_status_that_callers_get_has_its_own_exception():
    table = (ROOT / "docs/api.md").read_text().partition("## Errors")[2]
    statuses = re.findall(r"(?m)^\| `GPUSUM_(\w+)`", table)
    classes = {type(gpusum._errors.from_status(name.lower(), b"", 0)) for name in statuses}
    assert len(classes - {gpusum.Error}) == len(statuses) > 0
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in gpusum.__all__ if name not in manual] == []


@pytest.mark.parametrize("type_name", ["u8", "bf16", "f64"])
def test_empty_gives_an_array_that_the_worker_shares(start_worker, type_name):
    worker = start_worker()
    with gpusum.connect(worker.ipc) as client:
        block = client.empty((3, 1000), TYPES[type_name])
        block[:2] = operands(type_name, 1000)
        client.add(*block[:2], out=block[2])
        assert_same(block[2], expected(list(block[:2])))
        assert client.info()["shared_memory"]["used"] >= block.nbytes
        del block
        assert client.info()["shared_memory"]["used"] == 0


def test_empty_checks_its_device(client):
    with pytest.raises(gpusum.InvalidError, match=r"a device is .* not 'gpu'"):
        client.empty(1, "f4", "gpu")


def test_empty_checks_its_shape(client):
    assert [client.empty(shape, "f4").shape for shape in (0, (), [2, 3])] == [(0,), (), (2, 3)]
    for shape in (-1, -1), 1 << 70:
        with pytest.raises(gpusum.InvalidError, match="no array has the shape"):
            client.empty(shape, "f4")
    with pytest.raises(gpusum.LimitError):
        client.empty(1 << 41, "u1")


@pytest.mark.parametrize("layout", ["c", "fortran", "big-endian"])
def test_all_reduce_is_in_place_whatever_each_ranks_layout(client, layout):
    arrays = [x.reshape(300, 400) for x in operands("f32", 120_000, number=3)]

    def run_rank(rank):
        x = LAYOUTS[layout if rank else "c"](arrays[rank])
        with client.group(f"layout-{layout}", rank, 3) as group:
            assert group.all_reduce(x, mean=True) is x
        return x

    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(run_rank, range(3)):
            assert np.array_equal(result, expected(arrays, mean=True))


def test_a_group_names_what_is_wrong(cpu_worker):
    with gpusum.connect(cpu_worker.tcp, timeout=0.5) as client:
        with pytest.raises(gpusum.TimedOutError, match="waiting for rank 1"):
            client.group("lonely", 0, 2)
        with pytest.raises(gpusum.InvalidError, match="rank"):
            client.group("negative", -1, 2)
        group = client.group("alone", 0, 1)
        with pytest.raises(gpusum.InvalidError, match="read-only"):
            group.all_reduce(read_only(np.ones(2)))
    with pytest.raises(gpusum.InvalidError, match="the group is closed"):
        group.all_reduce(np.ones(2))
