"""Operands of different types, through the library and on the wire, on each device."""

import numpy as np
import pytest

from harness.judge import MIB, OutOfRange, any_bits, assert_same, expected, operands
from harness.library import Failure, job
from harness.wire import OWN_TYPES, TYPE_NUMBERS, WEIGHTS, Wire, request

MIXES = [
    (["f32", "bf16"], {"out_type": "f32"}),
    (["bf16", "f32"], {"out_type": "bf16", "weights": [0.999, 0.001]}),
    (["u16", "f32", "i8"], {"mean": True}),
    (["u8", "i64", "u32"], {"overflow": "wrap"}),
    (["u64", "i64"], {}),
    (["f64"], {"out_type": "f16"}),
    (["i64"], {"out_type": "f32", "weights": [-3]}),
]


def arrays_of(kinds, count):
    return [any_bits(kind, count, seed) for seed, kind in enumerate(kinds)]


def sum_of(client, arrays, **how):
    made = job(arrays, **how)
    if len(arrays) == 1:  # which takes the list, as a pair does not
        made.operands, made.operand_count, made.a = (made.operands._type_ * 1)(made.a), 1, None
    return client.run(made)


@pytest.mark.parametrize(("kinds", "how"), MIXES, ids=str)
def test_many_chunks(worker, connect, transport, kinds, how):
    client = connect(worker.tcp)
    for count in 0, 77, 400_003:
        arrays = arrays_of(kinds, count)
        assert_same(sum_of(client, arrays, **how), expected(arrays, **how))


@pytest.mark.parametrize("shared", ["1110", "0101", "1000", "1111"])
def test_some_arrays_in_blocks(worker, connect, shared):
    client, arrays = connect(worker.ipc), arrays_of(["u8", "f64", "f16"], MIB // 2 + 3)
    right = expected(arrays, out_type="f32")
    placed = zip([*arrays, np.zeros_like(right)], shared, strict=True)
    *inputs, out = (client.share(array) if flag == "1" else array for array, flag in placed)
    assert_same(client.sum(inputs, out=out, out_type="f32"), right)


def test_the_most_operands(worker, connect, transport):
    arrays = arrays_of(["i64", *["u16", "i8", "u8"] * 341], 3001)
    assert_same(connect(worker.tcp).sum(arrays, overflow="wrap"), expected(arrays, overflow="wrap"))


def test_an_average_in_place(worker, connect):
    client = connect(worker.ipc)
    arrays = [operands("f16", MIB)[0], client.share(operands("f32", MIB)[1])]
    right = expected(arrays, [0.01, 0.99])
    assert_same(client.sum(arrays, out=arrays[1], weights=[0.01, 0.99]), right)
    with pytest.raises(Failure, match="out partly overlaps operand 1"):
        client.sum(arrays, out=arrays[1].view("f2")[:MIB], out_type="f16")


def test_the_first_element_out_of_range_is_named(worker, connect):
    arrays = [np.zeros(MIB, "i1"), np.zeros(MIB, "u8")]
    arrays[1][[700_001, -1]] = 128
    with pytest.raises(OutOfRange, match="element 700001"):
        expected(arrays, out_type="i8")
    with pytest.raises(Failure, match="range: element 700001 overflows i8"):
        connect(worker.tcp).sum(arrays, out_type="i8")


def test_each_job_of_a_batch_keeps_its_own_types(cpu_worker, connect):
    client = connect(cpu_worker.tcp)
    jobs = [job(arrays_of(kinds, 9), tag=tag, **how) for tag, (kinds, how) in enumerate(MIXES[:5])]
    client.submit(jobs)
    for made in jobs:
        made.types[0] = 0
    assert client.collect() == dict.fromkeys(range(5))
    for made, (_, how) in zip(jobs, MIXES, strict=False):
        assert_same(made.result, expected(made.arrays, **how))


def test_bad_jobs(cpu_worker, connect):
    client, arrays = connect(cpu_worker.tcp), arrays_of(["f32", "u8"], 3)
    both, unknown = job(arrays), job(arrays)
    both.type, unknown.types[1] = TYPE_NUMBERS["f32"], 256 + TYPE_NUMBERS["u8"]
    for made, cause in [
        (both, "either one type, or a type for each"),
        (unknown, "operand 1 has an unknown element type"),
        (job(arrays, out_type="i64"), "i64 is not a widening of f32"),
    ]:
        with pytest.raises(Failure, match=f"invalid: .*{cause}"):
            client.run(made)


def test_the_types_frame(cpu_worker):
    arrays = [np.uint16([200, 7]), np.float32([0.5, 8])]
    head, *frames = request(arrays, type=0, flags=WEIGHTS | OWN_TYPES)
    weights, types = np.float64([1, -1]), bytes([TYPE_NUMBERS["u16"], TYPE_NUMBERS["f32"]])
    with Wire(cpu_worker.tcp) as wire:
        assert list(wire.ask([head, weights, types, *frames]).array("f4")) == [199.5, -1]
        for rest, cause in [
            ([], "the types frame is missing"),
            ([types[:1], *frames], "the types frame has 1 bytes, not 2"),
            ([b"\4\15", *frames], "operand 1 has an unknown element type"),
            ([types[::-1], *frames], "operand frame 0 has 4 bytes, but a count of 2 f32"),
        ]:
            reply = wire.ask([head, weights, *rest])
            assert reply.status == "invalid" and cause in reply.message
