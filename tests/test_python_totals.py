"""The Python package's totals, and its sums of dicts."""

import re
import secrets

import numpy as np
import pytest

from harness.judge import TYPES, assert_same, expected, operands
from harness.package import gpusum


@pytest.fixture
def total(python_client):
    made = python_client.create_total(secrets.token_hex(8))
    yield made
    made.drop()


def checkpoint(seed):
    weights, halves = operands("f32", 12, seed=seed)[0], operands("bf16", 5, seed=seed)[0]
    return {
        "größe.weight": weights.reshape(3, 4).T,
        "half": halves,
        "positions": np.arange(4, dtype=">i8"),
        "batches": np.array(10 * seed),
        "mask": np.array([True, False]),
        "phase": np.array([seed * 1j], np.complex64),
        "nothing": np.zeros((0, 2), np.float16),
    }


def assert_is_mean(result, first, second):
    """With the weights 1 and 3."""
    assert list(result) == list(first)
    for name in "größe.weight", "half", "batches", "nothing":
        pair = [np.ravel(first[name]), np.ravel(second[name])]
        assert_same(result[name], expected(pair, [1, 3], True).reshape(first[name].shape))
    assert_same(result["positions"], np.arange(4))
    assert_same(result["mask"], first["mask"])
    assert_same(result["phase"], (first["phase"] + 3 * second["phase"]) / 4)


@pytest.mark.parametrize("type_name", TYPES)
def test_an_array_comes_back_as_an_array(total, type_name):
    arrays = [x.reshape(20, 5) for x in operands(type_name, 100, number=3)]
    for x in arrays:
        total.push(x)
    assert_same(total.pull(), expected(arrays))


def test_a_dict_follows_the_rules_for_models(python_client, total):
    total.push(checkpoint(1), who="a")
    assert python_client.total(total.name).submit(checkpoint(2), "b", 3).result() is None
    snapshot = total.snapshot(mean=True, wait=2)
    assert (snapshot.pushes, snapshot.weight, snapshot.contributors) == (2, 4, ("a", "b"))
    assert_is_mean(snapshot.value, checkpoint(1), checkpoint(2))


def test_dicts_are_summed_and_leave_no_total(start_worker):
    with gpusum.connect(start_worker().ipc) as client:
        first, second = checkpoint(1), checkpoint(2)
        assert_is_mean(client.sum([first, second], [1, 3], mean=True), first, second)
        with pytest.raises(gpusum.InvalidError, match="positions"):
            client.add(first, second | {"positions": np.arange(1, 5)})
        with pytest.raises(gpusum.InvalidError, match="neither out nor overflow"):
            client.add(first, second, out=first)
        assert client.info()["totals"]["items"] == []


def test_a_pull_widens_and_can_be_written(total):
    for _ in range(2):
        total.push(np.full(3, 200, np.uint8))
    with pytest.raises(gpusum.RangeError):
        total.pull()
    result = total.pull(dtype=np.uint32)
    result += 1
    assert_same(result, np.full(3, 401, np.uint32))


def test_failures_have_their_own_exceptions(python_client, total):
    with pytest.raises(gpusum.MissingError, match="typo"):
        python_client.total("typo")
    with pytest.raises(gpusum.DuplicateError, match=total.name):
        python_client.create_total(total.name)
    total.push(np.ones(2), who="site-1")
    assert isinstance(total.submit(np.ones(2), who="site-1").exception(), gpusum.DuplicateError)
    for deadline in 0, 0.05:
        with pytest.raises(gpusum.TimedOutError, match="site-1"):
            total.pull(wait=2, deadline=deadline)
    assert total.pull(wait=1, deadline=0).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": np.ones(2), "step": 7}, "tensor 'step': 'int' is not an array"),
        ({"a": np.ma.array([1.0])}, "tensor 'a': a masked array"),
        ({3: np.ones(2)}, "must be a str, not 3"),
        ({"a\0b": np.ones(2)}, "null character"),
        ({}, "tensor"),
    ],
)
def test_a_bad_push_is_named(total, value, message):
    for push in total.push, total.submit:
        with pytest.raises(gpusum.InvalidError, match=re.escape(message)):
            push(value)


def test_a_bad_pull_is_named(total):
    for options in {"wait": -1}, {"deadline": -1}, {"kind": "jax"}:
        with pytest.raises(gpusum.InvalidError, match=next(iter(options))):
            total.pull(**options)
    total.close()
    with pytest.raises(gpusum.InvalidError, match="the total is closed"):
        total.pull()


def test_a_pull_has_the_type_that_was_asked_for_or_fails(total):
    total.push(np.ones(4, np.float32))
    with pytest.raises(gpusum.WrongTypeError, match="cannot be pulled as complex64"):
        total.pull(dtype=np.complex64)
