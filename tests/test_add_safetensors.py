"""`gpu-sum add` on checkpoints, judged by the safetensors package and NumPy."""

import json
import struct

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from harness.adding import Adder, add_fixture, assert_equal, entry, safetensors_bytes
from harness.judge import MIB, TYPES, expected, operands
from harness.sanitizer import measures_memory

OUT = "-o", "out.safetensors"

add = add_fixture()


def make_models(number, layout):
    """`layout` gives each name's type and shape."""
    models = [{} for _ in range(number)]
    for seed, (name, (kind, shape)) in enumerate(layout.items()):
        arrays = operands(kind, int(np.prod(shape)), number, seed)
        for model, array in zip(models, arrays, strict=True):
            model[name] = array.reshape(shape)
    return models


def check(add, models, **how):
    result = load_file(add.folder / OUT[1])
    assert result.keys() == models[0].keys()
    for name, array in result.items():
        reference = expected([model[name].ravel() for model in models], **how)
        assert_equal(array, reference.reshape(models[0][name].shape))


def test_mixed_types_and_sizes_on_each_device(tmp_path, worker):
    add = Adder(tmp_path, worker.ipc)
    layout = {f"{kind}.{i}": (kind, (7, 3 + i)) for kind in TYPES for i in range(3)}
    layout |= {"large": ("bf16", (MIB + 3,)), "empty": ("f32", (0, 4)), 'é "\\\n': ("f64", ())}
    models = make_models(3, layout)
    add.run(*add.save_models(*models), *OUT, "--verify", "--integers=sum")
    check(add, models)


def test_every_tensor_of_the_output_is_aligned(add):
    add.run(
        *add.save_models(*make_models(2, {kind: (kind, (3,)) for kind in TYPES})),
        *OUT,
        "--integers=sum",
    )
    data = (add.folder / OUT[1]).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    for name, fields in json.loads(data[8:start]).items():
        assert (start + fields["data_offsets"][0]) % TYPES[name].itemsize == 0


def test_many_tiny_tensors_travel_together(add, cpu_worker):
    models = make_models(2, {f"t{i}": (["f16", "f32"][i % 2], (i % 7,)) for i in range(5000)})
    before = cpu_worker.info()["requests"]["ok"]
    add.run(*add.save_models(*models), *OUT, "--weights=0.3,0.9", "--mean")
    assert cpu_worker.info()["requests"]["ok"] - before < 50
    check(add, models, weights=[0.3, 0.9], mean=True)


def test_a_mean_keeps_position_ids_masks_and_shared_metadata(add):
    fixed = {"ids": np.arange(512).reshape(1, 512), "mask": np.tri(5, dtype=bool)}
    for number in range(3):
        model = fixed | {"w": np.float32([number]), "z": np.complex64([number * 1j])}
        save_file(model, add.folder / str(number), {"note": "\0é", "step": str(number)})
    add.run(0, 1, 2, *OUT, "--mean")
    with safe_open(add.folder / OUT[1], "np") as result:
        assert result.metadata() == {"note": "\0é"}
        for name, array in (fixed | {"w": np.float32([1]), "z": np.complex64([1j])}).items():
            assert_equal(result.get_tensor(name), array)


@pytest.mark.parametrize(
    "kinds",
    [
        {"bf16": "f32", "f16": "f32", "f32": "f32", "f64": "f32", "u8": "u8", "i64": "i64"},
        {"u8": "f32", "i16": "f32", "i64": "f32"},
    ],
    ids=["model", "only integers"],
)
def test_out_dtype_converts_what_it_applies_to(add, kinds):
    models = make_models(2, {kind: (kind, (5,)) for kind in kinds})
    add.run(*add.save_models(*models), *OUT, "--out-dtype=f32", "--integers=sum")
    result = load_file(add.folder / OUT[1])
    for kind, out_type in kinds.items():
        assert_equal(result[kind], expected([model[kind] for model in models], out_type=out_type))
    message = add.refuse("0.safetensors", "1.safetensors", *OUT, "--out-dtype=i8")
    assert "suits no tensor's type" in message


@pytest.mark.parametrize("blanks", [" ", "\n", "\t\r\n " * 1000], ids=len)
@pytest.mark.parametrize("name", ["a.safetensors", "a"])
def test_blanks_before_the_header(add, blanks, name):
    header = blanks + json.dumps({"x": entry(0, 2)})
    (add.folder / name).write_bytes(safetensors_bytes(header, b"\1\2"))
    add.run(name, name, *OUT, "--dtype=u8")
    assert_equal(load_file(add.folder / OUT[1])["x"], 2 * load_file(add.folder / name)["x"])


def test_no_tensors(add):
    add.run(*add.save_models({}, {}), *OUT)
    assert load_file(add.folder / OUT[1]) == {}


def test_overflow_names_the_tensor_and_its_element(add):
    model = {name: np.zeros((4, 5), "u1") for name in "abcde"}
    model["c"][2, 3] = 200
    message = add.refuse(*add.save_models(model, model), *OUT)
    assert "element 13 (at [2, 3]) of tensor 'c' overflows u8" in message


MODEL = {"w": np.zeros((2, 3), "f4"), "mask": np.ones(4, bool)}
MISMATCHES = {
    "1.safetensors: tensor 'w' has the type i16, but f32": MODEL | {"w": np.zeros((2, 3), "i2")},
    "1.safetensors: tensor 'mask' has the type u8, but bool": MODEL | {"mask": np.ones(4, "u1")},
    "1.safetensors: element 2 of tensor 'mask' differs": MODEL | {"mask": np.arange(4) != 2},
}


@pytest.mark.parametrize("cause", MISMATCHES)
def test_a_mismatch_names_the_file_and_the_tensor(add, cause):
    assert cause in add.refuse(*add.save_models(MODEL, MISMATCHES[cause]), *OUT)


BAD_HEADERS = {
    "tensor 'b' overlap those of tensor 'a'": {"a": entry(0, 5), "b": entry(4, 8)},
    "tensor 'a' has the offsets [0, 9], past the end": {"a": entry(0, 9)},
    "tensor 'a' has the offsets [0, 8], but": {"a": entry(0, 8, "F32", [3])},
    "tensor 'a' has the offsets [-8, 0]": {"a": entry(-8, 0)},
    "tensor 'a' has the impossibly large shape": {"a": entry(0, 0, "U8", [1 << 32, 1 << 32])},
    "shape of tensor 'a'": {"a": entry(0, 8, "U8", [8.0])},
    "tensor 'a' has the type F8_E4M3": {"a": entry(0, 8, "F8_E4M3")},
    "entry of tensor '?[2J'": {"\x1b[2J": {"dtype": "U8"}},
    "__metadata__": {"__metadata__": {"step": 1}},
    "duplicate": '{"a": 1, "a": 2}',
    "not a JSON object": " " * 2000 + "[]",
    "header is damaged": '{"a": ',
    "keys and values, which is the limit": '{"a": [' + "{}," * 1_000_000 + "{}]}",
    "the limit is 32 MiB": "{}" + " " * 32 * MIB,
}


@pytest.mark.parametrize("cause", BAD_HEADERS)
def test_a_bad_header_is_named_with_the_cause(add, cause):
    (add.folder / "bad.safetensors").write_bytes(safetensors_bytes(BAD_HEADERS[cause], bytes(8)))
    message = add.refuse("bad.safetensors", "bad.safetensors", *OUT)
    assert message.startswith("gpu-sum: bad.safetensors: ") and cause in message


def test_bytes_after_the_last_tensor_are_refused(add):
    header = {"x": entry(0, 2)}
    (add.folder / "a.safetensors").write_bytes(safetensors_bytes(header, b"12345"))
    message = add.refuse("a.safetensors", "a.safetensors", *OUT)
    assert "a.safetensors: 3 bytes follow the last tensor" in message


@measures_memory
def test_the_largest_header_fits_in_memory(add):
    header = {f"{i:0>150}": entry(i, i + 1, shape=[1, 1]) for i in range(140_000)}
    (add.folder / "a").write_bytes(safetensors_bytes(header, bytes(len(header))))
    assert add.peak_memory("a", "a", *OUT) < 512 * MIB
