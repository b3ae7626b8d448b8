"""An exception for each status that the library returns."""


class Error(Exception):
    """Any failure of gpu-sum. Its message names the cause."""


class InvalidError(Error, ValueError):
    """A bad argument, or ranks or pushes that disagree."""


class WrongTypeError(InvalidError, TypeError):
    """Something that is not an array, or an array of the wrong element type."""


class RangeError(Error, OverflowError):
    """A value does not fit its type. `element` is the first such index, counted in C order."""

    element: int


class LimitError(Error):
    """Past a limit of the library or the worker."""


class ProtocolError(Error):
    """The other side speaks another version, or sent a malformed reply."""


class DeniedError(Error):
    """A wrong or missing key, or no access to the worker's socket."""


class TimedOutError(Error, TimeoutError):
    """No progress for the length of the timeout, or a pull's deadline has passed."""


class LostError(Error):
    """A total, or a sum in place in a shared block, lost its worker."""


class ResourceError(Error):
    """Out of memory or descriptors, a file failed, or a private worker could not start."""


class MissingError(Error, LookupError):
    """There is no such total."""


class DuplicateError(Error):
    """That total exists, or that contributor has pushed."""


class WithdrawnError(Error):
    """The job was given up, after Ctrl-C or because its client was closed."""


_BY_STATUS: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "range": RangeError,
    "limit": LimitError,
    "protocol": ProtocolError,
    "denied": DeniedError,
    "timeout": TimedOutError,
    "lost": LostError,
    "system": ResourceError,
    "missing": MissingError,
    "duplicate": DuplicateError,
    "withdrawn": WithdrawnError,
}


def from_status(status: str, message: bytes, element: int) -> Error:
    """The native module calls this. A long message may end in half a character."""
    error = _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
    if isinstance(error, RangeError):
        error.element = element
    return error
