"""From the arguments of a sum to a job for the native module."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, Literal

import numpy as np

from gpusum import _native
from gpusum._arrays import new_output, operand, output
from gpusum._elements import NAMES, element_of
from gpusum._errors import InvalidError, WrongTypeError

Overflow = Literal["error", "wrap", "saturate"]


def overflow_mode(name: str) -> int:
    if name not in _native.OVERFLOWS:
        raise InvalidError(f"overflow is one of {', '.join(_native.OVERFLOWS)}, not {name!r}")
    return _native.OVERFLOWS[name]


def read_weights(weights: Iterable[float]) -> list[float]:
    if isinstance(weights, Mapping | Set | str | bytes):
        raise WrongTypeError(f"the weights must be a list of numbers, not {type(weights).__name__}")
    try:
        return [float(weight) for weight in weights]
    except (TypeError, ValueError) as error:
        raise WrongTypeError(f"the weights must be a list of numbers: {error}") from None


def prepare(
    arrays: Sequence[Any],
    weights: Iterable[float] | None,
    mean: bool,
    dtype: Any,
    overflow: str,
    out: Any,
    in_background: bool = False,
) -> tuple["_native.Job", Callable[[], Any]]:
    """The job, and what to call for its result once it has succeeded."""
    operands = []
    for x in arrays:  # a comprehension would cost a call
        operands.append(operand(x, in_background))
    if not operands:
        raise InvalidError("there is nothing to sum")
    element = operands[0].element if dtype is None else element_of(dtype)
    if out is None:
        result, finish = new_output(arrays[0], operands[0], element)
    else:
        result, finish = output(out, in_background)
        if result.element != element:
            raise WrongTypeError(
                f"the output is {NAMES[result.element]}, but the sum is {NAMES[element]}"
            )
    factors = None if weights is None else operand(np.array(read_weights(weights)))
    return (tuple(operands), result, factors, mean, overflow_mode(overflow)), finish


def check_independent(jobs: Sequence["_native.Job"]) -> None:
    """The jobs of a batch run in any order, so none may write what another reads or writes."""
    outputs = sorted((*job[1].bounds, index) for index, job in enumerate(jobs))
    outputs = [(start, end, index) for start, end, index in outputs if start < end]
    for (_, end, index), (start, _, other) in itertools.pairwise(outputs):
        if start < end:
            raise InvalidError(f"the outputs of the sums {index} and {other} overlap")
    ends = [end for _, end, _ in outputs]
    for index, job in enumerate(jobs):
        for start, end in (array.bounds for array in job[0]):
            for other_start, _, other in outputs[(at := bisect.bisect(ends, start)) : at + 1]:
                if other_start < end and other != index:
                    raise InvalidError(
                        f"the output of the sum {other} overlaps an operand of the sum {index}"
                    )
