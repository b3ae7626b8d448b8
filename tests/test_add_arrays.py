"""`gpu-sum add` on .npy and raw files gives NumPy's answer."""

import io
import struct

import numpy as np
import pytest

from harness.adding import Adder, add_fixture, assert_equal
from harness.fake import FakeWorker
from harness.judge import MIB, TYPES, any_bits, expected, operands

NUMPY_TYPES = [name for name in TYPES if name != "bf16"]

add = add_fixture()


def randoms(dtype, shape, number=2):
    """Every element differs from its neighbours, and sums fit."""
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    arrays = [rng.integers(0, 40 if dtype.itemsize == 1 else 999, shape) for _ in range(number)]
    return [np.asarray(a + 1j / (a + 1) if dtype.kind == "c" else a, dtype) for a in arrays]


def npy_bytes(literal, data=b"", version=b"\1\0"):
    return b"\x93NUMPY" + version + struct.pack("<H", len(literal)) + literal.encode() + data


def saved(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_many_slabs_on_each_device(tmp_path, worker, transport):
    arrays = [any_bits("f32", 13 * MIB + 5, seed) for seed in (1, 2)]
    result = Adder(tmp_path, getattr(worker, transport)).sum(arrays, "--verify")
    assert_equal(result, expected(arrays))


def test_a_weighted_mean_on_each_device(tmp_path, worker):
    arrays = operands("f16", 300_001, 3)
    args = "--weights", "3,-1,0.1", "--mean", "--out-dtype", "f32", "--verify"
    result = Adder(tmp_path, worker.ipc).sum(arrays, *args)
    assert_equal(result, expected(arrays, [3, -1, 0.1], mean=True, out_type="f32"))


def test_two_16384_square_matrices_on_the_gpu(tmp_path, worker):
    if worker.device != "gpu":
        pytest.skip("these 3 GiB of files are for a real GPU")
    rng = np.random.default_rng(0)
    a, b = (rng.random((16384, 16384), np.float32) for _ in range(2))
    before = worker.bytes_added()["cuda:0"]
    result = Adder(tmp_path, worker.tcp).sum([a, b])
    for path in tmp_path.iterdir():
        path.unlink()
    assert_equal(result, a + b)
    assert worker.bytes_added()["cuda:0"] - before >= a.nbytes


def test_a_worker_that_will_not_share_memory_still_serves(tmp_path, start_worker):
    arrays = operands("i32", 13 * MIB)
    worker = start_worker(limits={"shared_memory": "1MiB"})
    assert_equal(Adder(tmp_path, worker.ipc).sum(arrays), arrays[0] + arrays[1])


@pytest.mark.parametrize("dtype", [*(TYPES[name] for name in NUMPY_TYPES), "c8", "c16"], ids=str)
def test_every_type_in_mixed_byte_and_axis_order(add, dtype):
    a, b = randoms(dtype, (37, 53))
    assert_equal(add.sum([a, b]), a + b)
    assert_equal(add.sum([a, np.asfortranarray(b.astype(b.dtype.newbyteorder(">")))]), a + b)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0, 2), (1, 5, 1), (2, 3, 4, 5), (1,) * 32])
@pytest.mark.parametrize("order", "CF")
def test_shapes(add, shape, order):
    a, b = (np.array(array, order=order) for array in randoms("f4", shape))
    assert_equal(add.sum([a, b]), a + b)


@pytest.mark.parametrize(
    "shape", [(2, 2), (1031, 2053), (3, 200_003), (200_003, 3), (61, 1, 67, 71), (7, 5, 3, 2, 999)]
)
@pytest.mark.parametrize("orders", ["CF", "FC", "FF", "FCF"])
def test_c_and_fortran_order(add, shape, orders):
    arrays = randoms("f8", shape, len(orders))
    result = add.sum([np.array(a, order=order) for a, order in zip(arrays, orders, strict=True)])
    assert_equal(result, sum(arrays))
    assert result.flags.f_contiguous == (orders.count("F") > 1)


def test_mixed_order_with_widening(add):
    a, b = randoms("c8", (30, 40))
    result = add.sum([a, np.asfortranarray(b)], "--out-dtype=f64", "--weights=2,-1")
    assert_equal(result, 2 * a.astype("c16") - b)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(add, version):
    a, b = randoms("i2", (4, 3))
    names = add.save(a, b)
    with (add.folder / names[0]).open("wb") as file:
        np.lib.format.write_array(file, a, version)
    add.run(*names, "-o", "out.npy")
    assert (add.folder / "out.npy").read_bytes() == saved(a + b)


@pytest.mark.parametrize(
    "literal",
    [
        "{'descr': '<i4', 'fortran_order': False, 'shape': (2L, 1L), }\n",
        '{"shape":(2,1,),"fortran_order":True,"descr":"=i4"}',
        " { u'fortran_order' : False ,\n u'descr' : u'i4' , u'shape' : ( 2 , 1 ) }   \n",
    ],
)
def test_headers_of_other_writers(add, literal):
    (add.folder / "other.npy").write_bytes(npy_bytes(literal, struct.pack("<2i", 5, 7)))
    add.run("other.npy", *add.save(np.int32([[1], [2]])), "-o", "out.npy")
    assert_equal(add.load(), np.int32([[6], [9]]))


def numpy_spellings():
    """Every name and letter that NumPy has for a type that can be summed, and what it means."""
    letters = [order + letter for letter in np.typecodes["All"] for order in ["", *"<>=|"]]
    names = [name for name in np.sctypeDict if isinstance(name, str) and name != "a"]
    summable = [*(TYPES[name] for name in NUMPY_TYPES), np.dtype("c8"), np.dtype("c16")]
    return [text for text in letters + names if np.dtype(text).newbyteorder("=") in summable]


def test_every_spelling_of_a_descr(add):
    spellings = numpy_spellings()
    assert {"<d", ">f", "float32", "B", "intc", "complex"} <= set(spellings)
    for descr in spellings:
        literal = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (3,)}}"
        (add.folder / "a.npy").write_bytes(npy_bytes(literal, np.array([1, 2, 3], descr).tobytes()))
        add.run("a.npy", "a.npy", "-o", "out.npy")
        assert_equal(add.load(), add.load("a.npy") + add.load("a.npy"))


def test_the_descr_bfloat16_needs_no_declaration(add):
    array = operands("bf16", 3)[0]
    literal = "{'descr': 'bfloat16', 'fortran_order': False, 'shape': (3,)}"
    (add.folder / "a.npy").write_bytes(npy_bytes(literal, array.tobytes()))
    add.run("a.npy", "a.npy", "-o", "out.npy")
    assert_equal(add.load().view(array.dtype), array + array)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [(dtype.name, name) for name, dtype in TYPES.items()]
    + [("BF16", "bf16"), ("UInt16", "u16"), ("half", "f16"), ("fp32", "f32"), ("double", "f64")],
)
def test_other_names_for_types(add, spelling, name):
    array = operands(name, 9)[0]
    array.tofile(add.folder / "a")
    add.run("a", "a", "-o", "out", "--dtype", spelling, "--out-dtype", spelling)
    assert_equal(np.fromfile(add.folder / "out", array.dtype), array + array)


def test_bf16_in_npy_must_be_declared(add):
    arrays = operands("bf16", 100)
    assert "--dtype bf16" in add.refuse(*add.save(*arrays), "-o", "out.npy")
    assert_equal(add.sum(arrays, "--dtype=bf16").view(TYPES["bf16"]), expected(arrays))


@pytest.mark.parametrize("name", TYPES)
def test_raw_files(add, name):
    arrays = operands(name, 1001)
    for path, array in zip("ab", arrays, strict=True):
        array.tofile(add.folder / path)
    add.run("a", "b", "-o", "out", "--dtype", name)
    assert_equal(np.fromfile(add.folder / "out", TYPES[name]), expected(arrays))


@pytest.mark.parametrize("values", [[], [5, ord("{"), 7], [1 << 30, ord("{")], [4, 0x5D5B2020]])
def test_raw_files_that_are_empty_or_start_like_safetensors_into_npy(add, values):
    np.uint64(values).tofile(add.folder / "a")
    add.run("a", "a", "-o", "out.npy", "--dtype=u64")
    assert_equal(add.load(), 2 * np.uint64(values))


GOOD = saved(np.zeros((2, 3), "f4"))
FIELDS = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
BAD_FILES = {
    "shape [3, 2], but [2, 3] in 0.npy": saved(np.zeros((3, 2), "f4")),
    "shape [6], but [2, 3]": saved(np.zeros(6, "f4")),
    "needs 24 bytes of data, and the file has 23": GOOD[:-1],
    "cut off: the file has 50 bytes": GOOD[:50],
    "it is cut off": GOOD[:4],
    "something follows the array": GOOD + GOOD,
    "it is empty": b"",
    "a zip archive": saved(np.zeros(6), np.savez),
    "Git LFS": b"version https://git-lfs.example/spec/v1\n",
    "not a .npy file": b"1.0, 2.0, 3.0\n4.0, 5.0, 6.0\n",
    "'<U1' cannot be summed": saved(np.array(["a"])),
    "'|O' cannot be summed": saved(np.array([None])),
    "structured": saved(np.zeros(6, "i4,f4")),
    "version 4.0": npy_bytes(FIELDS % "()", version=b"\4\0"),
    "header is damaged at byte": npy_bytes(FIELDS % "(-1,)"),
    "header is damaged": npy_bytes(FIELDS % f"({1 << 64},)"),
    "impossibly large": npy_bytes(FIELDS % f"({1 << 32}, {1 << 32})"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(add, cause):
    (add.folder / "0.npy").write_bytes(GOOD)
    (add.folder / "bad.npy").write_bytes(BAD_FILES[cause])
    message = add.refuse("0.npy", "bad.npy", "-o", "out.npy")
    assert message.startswith("gpu-sum: bad.npy: ") and cause in message


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("0.npy gone.npy", "gone.npy: cannot open: No such file"),
        ("raw raw", "raw: not a .npy or .safetensors file; raw files need --dtype"),
        ("raw raw --dtype=f64", "raw: cut off, or of another type"),
        ("0.npy raw --dtype=f32", "raw: is a raw file, but 0.npy is a .npy file"),
        ("0.npy 0.npy --dtype=i32", "0.npy: the array has the type f32, but --dtype says i32"),
        ("0.npy 0.npy --out-dtype=i64", "--out-dtype i64 does not suit f32"),
        ("0.npy 0.npy -o out.safetensors", "cannot be a .safetensors file"),
    ],
)
def test_files_that_do_not_suit_the_options(add, args, cause):
    add.save(np.zeros(3, "f4"))
    (add.folder / "raw").write_bytes(bytes(12))
    assert cause in add.refuse("-o", "out", *args.split())


@pytest.mark.parametrize("order", "CF")
def test_overflow_names_the_first_element_of_the_whole_array(add, order):
    array = np.zeros((3000, 1000), "i4", order)
    array[2000, 700] = array[2001, 701] = array[2999, 999] = 2**30
    message = add.refuse(*add.save(array, array), "-o", "out.npy")
    assert "element 2000700 (at [2000, 700]) overflows i32" in message


@pytest.mark.parametrize("mode", ["wrap", "saturate"])
def test_overflow_modes(add, mode):
    arrays = [any_bits("i8", 999, seed) for seed in range(3)]
    result = add.sum(arrays, "--overflow", mode, "--verify")
    assert_equal(result, expected(arrays, overflow=mode))


@pytest.mark.parametrize(
    "text", ["-1,.5,2", " -1 , +0.5, 2e0 ", "-1 0.5  2", "[-1, 1/2, 2]", "-1,0.5,2,\r\n"]
)
def test_weights_as_people_type_them(add, text):
    arrays = operands("f32", 9, 3)
    assert_equal(add.sum(arrays, "--weights", text), expected(arrays, [-1, 0.5, 2]))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--weights=1"], "2 files need 2 weights, not 1"),
        (["--weights=1,2,3"], "2 files need 2 weights, not 3"),
        (["--weights", "1,", "2"], "3 files need 3 weights, not 1"),
        (["--weights=0,5 0,5"], "not '5 0'"),
        (["--weights=1,,2"], "not ''"),
        (["--weights="], "not ''"),
        (["--weights=1,nan"], "not 'nan'"),
        (["--weights=1,1/"], "not '1/'"),
        (["--weights=1", "--weights=2"], "twice"),
        (["--weights=1,-1", "--mean"], "sum to zero"),
        (["--out-dtype=float"], "f16 bf16 f32 f64, not 'float'"),
        (["--dtype=u2"], "not 'u2'"),
        (["--raw"], "--raw needs the type"),
        (["--integers=copy"], "keep or sum"),
        (["--overflow=clip"], "error, wrap or saturate"),
        (["--timeout=0"], "--timeout"),
        (["--key=k"], "go together"),
        (["-o", ""], "-o OUT"),
    ],
)
def test_wrong_usage(add, args, cause):
    assert cause in add.refuse("a", "b", "-o", "out", *args, code=2)


@pytest.mark.parametrize("name", ["in.npz", "in.csv", "in.npy.gz", "in.PKL"])
def test_another_format_is_never_summed_as_raw(add, name):
    (add.folder / name).write_bytes(b"1,2\n3,4\n")
    assert f"{name}: not a" in add.refuse(name, name, "--dtype=f32", "-o", "out.npy")


@pytest.mark.parametrize("ending", [".raw", ".npz", ".csv", ".safetensors"])
def test_the_name_of_the_output_never_lies(add, ending):
    assert f"cannot be a {ending} file" in add.refuse(*add.save(1, 2), "-o", f"out{ending}")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("-o --mean", "./--mean"),
        ("-o=out.npy", "./=out.npy"),
        ("-o out.npy --mean --weights 0.1,0.2,-0.3", "sum to zero"),
        ("-o out.npy -e localhost:1", "neither tcp://"),
    ],
)
def test_slips_of_the_hand(add, args, cause):
    assert cause in add.refuse(*add.save(1.0, 2.0, 3.0), *args.split(), code=2)


def test_verify_catches_one_wrong_bit(tmp_path):
    def lie(request):
        result = np.frombuffer(request.result(), "c8").copy()
        result.imag[result.imag == 2] = np.nextafter(np.float32(2), np.float32(3))
        return [request.reply(body=result.tobytes())]

    array = np.zeros(MIB, "c8")
    array[777_777] = 1j
    with FakeWorker(lie) as liar:
        add = Adder(tmp_path, liar.tcp)
        message = add.refuse(*add.save(array, array), "-o", "out.npy", "--verify")
    assert "element 777777 differs from the local sum" in message


def test_verify_allows_another_nan(tmp_path):
    with FakeWorker(lambda request: [request.reply(body=b"\xff" * 8)]) as fake:
        result = Adder(tmp_path, fake.tcp).sum([np.float32([np.nan] * 2)] * 2, "--verify")
    assert result.tobytes() == b"\xff" * 8
