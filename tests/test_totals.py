"""The rules of docs/totals.md, through the library, on every device and transport."""

import ctypes as c
import json

import numpy as np
import pytest

from harness.judge import TYPES
from harness.library import Failure
from harness.programs import wait_for
from harness.totals import Total, create, drop, push

BF16 = TYPES["bf16"]
FLOATS = "f16", "bf16", "f32", "f64"


@pytest.fixture
def client(worker, transport, connect):
    return connect(worker.tcp)


@pytest.fixture
def total(client):
    made = create(client)
    yield made
    drop(client, made.name)


@pytest.fixture
def plain(worker, connect):
    """A total for tests to which the transport is of no account."""
    made = create(connect(worker.tcp))
    yield made
    drop(made.client, made.name)


def randoms(name, shape, seed):
    random, dtype = np.random.default_rng(seed), np.dtype(TYPES[name])
    if name in FLOATS:
        return random.normal(size=shape).astype(dtype)
    info = np.iinfo(dtype)
    return random.integers(info.min // 8, info.max // 8, shape, dtype)


def same_bits(got, wanted):
    return (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


@pytest.mark.parametrize("name", TYPES)
def test_a_total_has_the_bits_of_a_sum_in_the_same_order(plain, name):
    arrays = [randoms(name, 3001, seed) for seed in range(5)]
    for array in arrays:
        plain.push(array)
    pulled = plain.pull()
    assert same_bits(pulled.data, plain.client.sum(arrays))
    assert (pulled.pushes, pulled.weight, pulled.who) == (5, 5, [])


@pytest.mark.parametrize("name", ["i8", "u16", "i32", *FLOATS])
def test_so_has_a_weighted_mean(plain, name):
    arrays, weights = [randoms(name, 3001, seed) for seed in range(4)], [1, 0.3, 0, 2.5]
    for array, weight in zip(arrays, weights, strict=True):
        plain.push(array, weight=weight)
    pulled = plain.pull(mean=True)
    assert same_bits(pulled.data, plain.client.sum(arrays, weights=weights, mean=True))
    assert pulled.weight == sum(weights)


@pytest.mark.parametrize("shape", [(), (0, 3), (7, 5), (1,) * 9 + (3,), (300_001,), (3, 500_001)])
def test_any_shape_and_size(total, shape):
    a, b = randoms("f32", shape, 1), randoms("f32", shape, 2)
    total.push(a)
    total.push(b)
    assert same_bits(total.pull().data, np.asarray(a + b))


@pytest.mark.parametrize("count", [1000, 700_001])
def test_arrays_in_blocks(total, count):
    array = total.client.share(randoms("u16", count, 1))
    for _ in range(3):
        total.push(array)
    with total.take(deferred=True, out_type="u32") as snapshot:
        into = snapshot.read(into=total.client.alloc(4 * count))
    assert np.array_equal(into.view(np.uint32), 3 * array.astype(np.uint32))
    total.client.free(array)


@pytest.mark.parametrize("count", [100, 400_000, 1_100_000])
def test_a_batch_of_frames(total, count):
    frames = [randoms("u16", count, seed) for seed in range(4)]
    total.submit([push(frames[tag % 4], tag=tag) for tag in range(24)])
    assert total.client.collect() == dict.fromkeys(range(24))
    assert np.array_equal(total.pull(out_type="u64").data, 6 * np.sum(frames, 0, np.uint64))


def test_a_batch_is_taken_whole_or_not_at_all(plain):
    with pytest.raises(Failure, match="invalid: push 1: the weight is not a finite number"):
        plain.submit([push(np.ones(3)), push(np.ones(3), weight=np.inf)])
    with pytest.raises(Failure, match=r"invalid: .* no pushes yet"):
        plain.pull()


def test_integers_are_exact_to_64_bits_and_never_wrap(plain):
    plain.push(np.array([2**62, -(2**62), 1]))
    plain.push(np.array([2**62 - 1, -(2**62), 1]))
    with pytest.raises(Failure, match=r"range: .* element 1 would take its sum beyond 64 bits"):
        plain.push(np.array([-5, -1, 1]))
    with pytest.raises(Failure, match=r"range: .* element 0 is beyond the 2\^53"):
        plain.push(np.array([0, 0, 1]), weight=0.5)
    assert plain.pull().data.tolist() == [2**63 - 1, -(2**63), 2]
    with pytest.raises(Failure, match=r"range: .* element 1 does not fit"):
        plain.pull(out_type="u64")


def test_a_sum_too_large_for_the_type_pulled_fails_and_a_wider_one_has_it(plain):
    for _ in range(2):
        plain.push(np.array([[1, 2], [3, 60000]], np.float16))
    with pytest.raises(Failure, match=r"element 3 \(at \[1, 1\]\) does not fit") as failure:
        plain.pull()
    assert (failure.value.status, failure.value.element) == ("range", 3)
    assert plain.pull(out_type="f32").data.tolist() == [[2, 4], [6, 120000]]
    assert plain.pull(mean=True).data.tolist() == [[1, 2], [3, 60000]]
    with pytest.raises(Failure, match=r"invalid: .* floats, which cannot be pulled as i32"):
        plain.pull(out_type="i32")


def test_float_types_may_differ_and_an_array_takes_one_that_holds_them(plain):
    plain.push(np.array([1, 2], np.float16))
    plain.push(np.array([2**20, 0.5], BF16))
    assert same_bits(plain.pull().data, np.array([2**20 + 1, 2.5], np.float32))
    with pytest.raises(Failure, match=r"invalid: .* has the type i32, but f32 in the total"):
        plain.push(np.array([1, 2], np.int32))
    with pytest.raises(Failure, match=r"has the shape \[1, 2\], but \[2\] in the total"):
        plain.push(np.ones((1, 2)))
    with pytest.raises(Failure, match="the push has named tensors, but the total has one array"):
        plain.push({"a": np.ones(2)})


def test_complex_numbers(plain):
    array = np.array([1 + 2j, 3 - 4j], np.complex64)
    plain.push(array)
    plain.push(array, weight=2)
    assert same_bits(plain.pull().data, 3 * array)
    with pytest.raises(Failure, match="element 1 is NaN"):
        plain.push(np.array([0, complex(0, np.nan)], np.complex64))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("first", [True, False])
def test_a_push_that_is_not_finite_is_refused_whole(plain, bad, first):
    good = randoms("f32", 200_000, 1)
    spoilt = good.copy()
    spoilt[[150_000, 199_999]] = bad
    if not first:
        plain.push(good)
    with pytest.raises(Failure, match=r"range: .* element 150000 is NaN or infinite"):
        plain.push(spoilt, who="site")
    plain.push(good, who="site")
    assert same_bits(plain.pull(mean=True).data, good)


def test_so_is_one_that_would_overflow_the_total(plain):
    plain.push(np.array([1, 1e308]))
    with pytest.raises(Failure, match=r"range: .* element 1 .* would make the total so"):
        plain.push(np.array([1, 1e308]))
    plain.push(np.array([1, -1e308]))
    assert plain.pull().data.tolist() == [2, 0]


def test_a_refused_first_push_fixes_no_shape(plain):
    with pytest.raises(Failure, match="range"):
        plain.push(np.full(5, np.nan))
    plain.push(np.ones(2, np.int8))
    assert plain.pull().data.tolist() == [1, 1]


def test_a_contributor_counts_once(total):
    for who in "zürich", None, 'o\'hare "2"', None:
        total.push(np.ones(2), who=who, weight=2)
    with pytest.raises(Failure, match=r"duplicate: .* 'zürich' has already pushed"):
        total.push(np.ones(2), who="zürich")
    pulled = total.pull()
    assert (pulled.data.tolist(), pulled.pushes, pulled.weight) == ([8, 8], 4, 8)
    assert pulled.who == ["zürich", 'o\'hare "2"']


def test_two_pushes_under_one_name_at_once(total):
    total.submit([push(np.ones(600_000), who="same", tag=tag) for tag in range(4)])
    failures = [failure.status for failure in total.client.collect().values() if failure]
    assert failures == ["duplicate"] * 3
    assert total.pull().data.max() == 1


def test_a_mean_needs_weights_that_do_not_cancel(plain):
    for weight in 0.1, 0.2, -0.3:
        plain.push(np.ones(1), weight=weight)
    with pytest.raises(Failure, match=r"invalid: .* the weights of a mean sum to zero"):
        plain.pull(mean=True)


def test_a_pull_waits_for_pushes(total, worker):
    waiting = total.client.threads.submit(total.pull, wait=2)
    wait_for(lambda: worker.info()["totals"]["waiting"], "the pull to wait")
    total.push(np.ones(2))
    total.push(np.ones(2))
    assert waiting.result().data.tolist() == [2, 2]


def test_a_wait_outlasts_the_timeout_and_its_deadline_names_who_has_pushed(cpu_worker, connect):
    total = create(connect(cpu_worker.tcp))
    for who in "north", "south", None:
        total.push(np.ones(2), who=who)
    impatient = Total(connect(cpu_worker.tcp, timeout=1.5), total.name)
    with pytest.raises(
        Failure, match=r"timeout: the deadline .* 3 of 5 pushes, from 'north', 'sou"
    ):
        impatient.pull(wait=5, deadline=2)
    drop(total.client, total.name)


def test_a_snapshot_does_not_change(total):
    array = randoms("f64", 400_000, 1)
    total.push(array)
    with total.take(deferred=True) as snapshot:
        first = snapshot.read(into=np.empty(1000, np.uint8))
        total.push(array)
        assert first.tobytes() + snapshot.read(1000).tobytes() == array.tobytes()
        with pytest.raises(Failure, match="invalid: 2 bytes at offset 3199999 run past the end"):
            snapshot.read(array.nbytes - 1, np.empty(2, np.uint8))


def test_a_total_is_created_explicitly_and_a_handle_never_reaches_its_successor(client):
    with pytest.raises(Failure, match=r"missing: .* 'no such': this worker has no such total"):
        Total(client, "no such")
    old = create(client)
    with pytest.raises(Failure, match=r"duplicate: .* already exists"):
        create(client, old.name)
    drop(client, old.name)
    with pytest.raises(Failure, match=r"missing: .* dropped or lost"):
        old.push(np.ones(1))
    with pytest.raises(Failure, match="missing"):
        drop(client, old.name)
    new = create(client, old.name)
    with pytest.raises(Failure, match=r"missing: .* a new total has its name"):
        old.push(np.ones(1))
    old.close()
    drop(client, new.name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "1 to 127 bytes"), ("x" * 128, "1 to 127"), ("a\nb", "control"), ("\udcff", "not UTF-8")],
)
def test_bad_names(cpu_worker, connect, name, cause):
    total = create(connect(cpu_worker.tcp))
    with pytest.raises(Failure, match=f"invalid: .*{cause}"):
        Total(total.client, name, "create")
    with pytest.raises(Failure, match=f"invalid: .*{cause}"):
        total.push(np.ones(1), who=name)
    drop(total.client, total.name)


def model(number, dtype=np.float32, **changes):
    random = np.random.default_rng(number)
    return {
        "norm": random.normal(size=7).astype(np.float16),
        "ids": np.arange(40_000).reshape(2, -1),
        "weight": random.normal(size=(300, 1001)).astype(dtype),
        "empty": np.zeros((0, 2), dtype),
        "causal": np.tril(np.ones((5, 5), bool)),
        "mask": np.array([0, -np.inf], dtype),
        "batches": np.array(10 * number + 10),
        "seed": np.array([2**63 + 5], np.uint64),
    } | changes


def test_a_model_follows_the_rules_of_the_command(total):
    models = [model(0, ids=np.zeros((2, 20_000), int)), model(1, BF16), model(2, np.float64)]
    weights = [3, -1, 2]
    total.push(models[0], weight=3, metadata={"format": "pt", "step": "1", "base": "b"})
    total.push(dict(reversed(models[1].items())), weight=-1, metadata={"step": "2", "base": "b"})
    total.push(models[2], weight=2, metadata={"base": "b"})
    pulled = total.pull(mean=True)
    assert list(pulled.data) == list(models[0])
    for name in "norm", "weight", "empty":
        terms = [w * each[name].astype(np.float64) for w, each in zip(weights, models, strict=True)]
        assert same_bits(pulled.data[name], (sum(terms) / 4).astype(models[0][name].dtype))
    for name in "ids", "causal", "mask", "seed":
        assert same_bits(pulled.data[name], model(0)[name])
    assert pulled.data["batches"] == 18  # 17.5, to even
    assert pulled.metadata == {"format": "pt", "base": "b"}
    narrow = total.pull(out_type="bf16").data
    assert (narrow["norm"].dtype, narrow["ids"].dtype) == (BF16, np.int64)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ids": np.arange(40_000).reshape(2, -1) % 39_999}, "'ids' differs from that of earlier"),
        ({"causal": np.ones((5, 5), bool)}, "'causal' differs .* bools are not summed"),
        ({"mask": np.zeros(2, np.float32)}, "element 1 of tensor 'mask' .* in some pushes only"),
        ({"norm": np.full(7, np.inf, np.float16)}, "element 0 of tensor 'norm'"),
        ({"seed": np.array([2**63], np.uint64)}, "'seed' differs .* too large to be summed"),
        ({"extra": np.ones(1)}, "tensor 'extra' is not in the total"),
        ({"norm": None}, "tensor 'norm' is missing, but is in the total"),
    ],
)
def test_a_model_that_breaks_them_changes_nothing(plain, changes, cause):
    plain.push(model(0))
    with pytest.raises(Failure, match=cause):
        plain.push({name: x for name, x in model(1, **changes).items() if x is not None})
    pulled = plain.pull().data
    assert all(same_bits(pulled[name], array) for name, array in model(0).items())


def test_a_diverged_model_cannot_be_the_first_push(plain):
    with pytest.raises(Failure, match="element 0 of tensor 'norm' is NaN"):
        plain.push(model(0, norm=np.full(7, np.nan, np.float16)))


def test_named_integers_that_are_no_model_are_summed(plain):
    counts = {"hits": np.array([1, 2], np.uint8), "offsets": np.array([-3], np.int16)}
    plain.push(counts)
    plain.push(counts)
    assert {k: x.tolist() for k, x in plain.pull().data.items()} == {
        "hits": [2, 4],
        "offsets": [-6],
    }


def test_many_small_tensors_of_alternating_types(total):
    tensors = {f"t{i}": randoms(FLOATS[i % 3], i % 50, i) for i in range(300)}
    total.push(tensors)
    total.push(tensors)
    pulled = total.pull(mean=True).data
    assert all(same_bits(pulled[name], array) for name, array in tensors.items())


def test_a_reader_supplies_whole_elements_and_its_failure_fails_the_push(total):
    arrays = {"a": randoms("f16", 700_001, 1), "b": randoms("f64", 200_001, 2)}
    fails = True

    def read(_, index, offset, to, size, err):
        array = list(arrays.values())[index]
        if (fails and index == 0) or offset % array.itemsize or size % array.itemsize:
            err.contents.message = b"the disk is on fire"
            return 12
        c.memmove(to, array.ctypes.data + offset, size)
        return 0

    with pytest.raises(Failure, match="system: the disk is on fire"):
        total.push(arrays, read=read)
    assert total.client.info()["totals"]["transfers"] == 0
    fails = False
    total.push(arrays, read=read)
    pulled = total.pull()
    assert pulled.pushes == 1 and all(same_bits(pulled.data[k], arrays[k]) for k in arrays)


@pytest.mark.parametrize(
    ("data", "how", "cause"),
    [
        ({}, {}, "invalid: there are no tensors"),
        ({"a": np.ones(1), None: np.ones(1)}, {}, "invalid: tensor 1 of 2 has no name"),
        ({"\udcff": np.ones(1)}, {}, "invalid: .* the name of a tensor is not UTF-8"),
        ({"a": np.ones(1)}, {"metadata": {"a": 1}}, "invalid: .* not a JSON object of strings"),
        ({"a" * 2**21: np.ones(1)}, {}, "limit: the names, shapes and metadata .* 2 MiB"),
    ],
    ids=range(5),
)
def test_bad_pushes(cpu_worker, connect, data, how, cause):
    total = create(connect(cpu_worker.tcp))
    with pytest.raises(Failure, match=cause):
        total.push(data, **how)
    drop(total.client, total.name)


def test_info_shows_totals_however_long_their_list(start_worker, connect):
    client = connect(start_worker().tcp)
    names = [f"{i:03}" + '"' * 124 for i in range(150)]
    totals = [create(client, name) for name in names]
    totals[0].push(np.ones(5, np.float32), who="a", weight=0.5)
    shown = client.info()["totals"]
    assert [item["name"] for item in shown["items"]] == names
    assert len(json.dumps(shown)) > 40_000 and shown["pushes"] == 1
    facts = {"pushes": 1, "weight": 0.5, "contributors": 1, "tensors": 1, "bytes": 40}
    assert shown["items"][0] == {"name": names[0], "lost": False, "device": "cpu"} | facts


def test_signed_and_unsigned_neighbours_keep_their_signs(plain):
    plain.push({"a": np.array([2**64 - 2048], np.uint64), "b": np.array([-5])})
    pulled = plain.pull(out_type="f64").data
    assert (pulled["a"][0], pulled["b"][0]) == (2**64 - 2048, -5)
