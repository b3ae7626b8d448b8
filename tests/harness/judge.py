"""NumPy as the judge: the rules of docs/sums.md, written a second time and independently."""

import functools

import ml_dtypes
import numpy as np

# In the order of their numbers on the wire, from 1.
TYPES = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i8": np.int8,
        "u8": np.uint8,
        "i16": np.int16,
        "u16": np.uint16,
        "i32": np.int32,
        "u32": np.uint32,
        "i64": np.int64,
        "u64": np.uint64,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "f32": np.float32,
        "f64": np.float64,
    }.items()
}
INTEGERS = [name for name in TYPES if name[0] in "iu"]
FLOATS = [name for name in TYPES if name not in INTEGERS]
KIB, MIB = 1 << 10, 1 << 20
GUARD_BYTE = 0xA5


class OutOfRange(Exception):
    def __init__(self, element):
        super().__init__(f"element {element}")
        self.element = element


def is_integer(dtype):
    return dtype.kind in "iu"


def any_bits(type_name, count, seed=0):
    """Every bit pattern is as likely: NaNs, subnormals and integers whose sum overflows."""
    dtype = TYPES[type_name]
    return np.frombuffer(
        bytearray(np.random.default_rng(seed).bytes(count * dtype.itemsize)), dtype
    )


def operands(type_name, count, number=2, seed=0):
    """Random arrays whose plain sum fits their type."""
    dtype, rng = TYPES[type_name], np.random.default_rng(seed)
    if is_integer(dtype):
        low, high = -(-np.iinfo(dtype).min // number), np.iinfo(dtype).max // number
        return [rng.integers(low, high, count, dtype, endpoint=True) for _ in range(number)]
    source = np.float64 if type_name == "f64" else np.float32
    return [(rng.random(count, source) - 0.5).astype(dtype) for _ in range(number)]


def round_once(values, dtype):
    """Rounds f64 to a float type."""
    if dtype != TYPES["bf16"]:
        return values.astype(dtype)
    # ml_dtypes goes through f32, which would round twice. Rounding that step to odd is harmless.
    near = values.astype(np.float32)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(values))
    return (toward_zero | (near != values)).view(np.float32).astype(dtype)


def fit(exact, dtype, overflow, bad=False):
    """Exact integers, in int64 or as Python's own, as `dtype`. `bad` marks elements that are an
    error in every mode."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if overflow == "error":
        bad = bad | (exact < low) | (exact > high)
    if np.any(bad):
        raise OutOfRange(int(np.argmax(bad)))
    if overflow == "saturate":
        return np.clip(exact, low, high).astype(dtype)
    if exact.dtype == object:
        exact = (exact % (1 << 64)).astype(np.uint64)
    return exact.astype(dtype)  # which keeps the low bits


@np.errstate(all="ignore")
def expected(arrays, weights=None, mean=False, out_type=None, overflow="error"):
    """The one right answer. Raises OutOfRange where that is an error. `out_type` is a name or a
    dtype."""
    dtypes = {array.dtype for array in arrays}
    out = TYPES.get(out_type, out_type) if out_type is not None else np.result_type(*dtypes)
    if weights is None and not mean:
        if is_integer(out):
            has_64_bits = any(dtype.itemsize == 8 for dtype in dtypes)
            wide = object if has_64_bits else np.int64  # Python's integers are slow
            return fit(sum(array.astype(wide) for array in arrays), out, overflow)
        if len(arrays) == 2 and dtypes == {out}:
            return arrays[0] + arrays[1]

    weights = [1.0] * len(arrays) if weights is None else [float(weight) for weight in weights]
    terms = (
        weight * array.astype(np.float64) for weight, array in zip(weights, arrays, strict=True)
    )
    total = functools.reduce(np.add, terms)
    if mean:
        total /= functools.reduce(np.add, weights)
    if not is_integer(out):
        return round_once(total, out)
    inexact = ~(np.abs(total) <= 2**53)
    for array in arrays:
        inexact |= (array > 2**53) | (array < -(2**53))
    exact = np.rint(np.where(inexact, 0, total)).astype(np.int64)
    return fit(exact, out, overflow, inexact)


@np.errstate(all="ignore")
def assert_same(result, reference):
    """Bit for bit, except that any NaN stands for any other."""
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    bits = f"u{result.itemsize}"
    wrong = result.view(bits) != reference.view(bits)
    if wrong.any() and not is_integer(result.dtype):
        wrong &= ~(np.isnan(result) & np.isnan(reference))
    if wrong.any():
        at = np.argmax(wrong)
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"element {at} is {result[at]!r}, not {reference[at]!r}"
        )


class Arena:
    """Lays arrays out in a buffer of bytes, with guard bytes round each."""

    def __init__(self, buffer):
        self.buffer, self.used, self.guards = buffer, 0, []

    def place(self, array, misalign=0):
        """A copy of `array` that starts `misalign` bytes past a 64-byte boundary."""
        start = self.used + 128 - (self.buffer.ctypes.data + self.used) % 64 + misalign
        end = start + array.nbytes
        for guard in self.buffer[self.used : start], self.buffer[end : end + 64]:
            guard[:] = GUARD_BYTE
            self.guards.append(guard)
        self.used = end + 64
        assert self.used <= self.buffer.size
        placed = self.buffer[start:end].view(array.dtype)
        placed[:] = array
        return placed

    def check_guards(self):
        assert all((guard == GUARD_BYTE).all() for guard in self.guards), "a guard was overwritten"
