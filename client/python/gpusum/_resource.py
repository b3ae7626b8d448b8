"""What clients, groups, totals and workers have in common."""

from typing import NoReturn, Self

from gpusum._errors import WrongTypeError


class Resource:
    """It belongs to one process, and a `with` block closes it."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise WrongTypeError(
            f"a gpusum.{type(self).__name__} belongs to one process, and cannot be pickled or "
            "copied; pass the worker's endpoint instead, and connect anew"
        )
