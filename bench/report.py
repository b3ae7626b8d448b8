"""What a section of the benchmarks is given, and the tables that it gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Plan:
    """The sizes (of each operand) and times that the targets are set for."""

    folder: Path  # for the files that sections leave
    large: int = 256 * MIB  # in ordinary memory
    shared: int = GIB  # in shared blocks, and of a file
    largest: int = 4 * GIB
    batch: int = 100_000
    seconds: float = 1.0
    processes: int = 8
    most_processes: int = 64
    contributors: int = 1000

    @classmethod
    def quick(cls, folder: Path) -> "Plan":
        """Just enough to see that everything runs."""
        return cls(folder, 8 * MIB, 8 * MIB, 4 * MIB, 1000, 0.04, 2, 3, 20)


class CannotRun(Exception):
    """This host lacks what a section needs."""


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str = ""
    flag: str = ""  # why it needs a look

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        text = number + (self.unit if self.unit in ("", "x", "%") else f" {self.unit}")
        return f"**{text} ({self.flag})**" if self.flag else text


Cell = str | Figure


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: list[Sequence[Cell]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
        return f"### {self.title}\n\n{body}\n"


class Failure(str):
    """A line about a part that broke. Its section goes on, but the run has failed."""


# Tables, and lines of text.
Results = Iterator[Table | str]


def verdict(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else '**missed**'}"


def at_least(ratio: float, goal: float) -> str:
    return verdict(f"at least {goal:.3g}x", ratio >= goal)


class Targets(Table):
    """Figures of ours, each beside its reference."""

    def __init__(self, title: str) -> None:
        super().__init__(title, ["Work", "gpu-sum", "Reference", "Its figure", "Ratio", "Target"])

    def at_least(self, work: str, ours: Figure, name: str, theirs: Figure, ratio: float) -> None:
        """Ours is to be `ratio` times as fast: a higher rate, or a shorter time."""
        found = theirs.value / ours.value if ours.unit == "µs" else ours.value / theirs.value
        self.rows.append([work, ours, name, theirs, Figure(found, "x"), at_least(found, ratio)])

    def reaches(self, work: str, ours: Figure, goal: float) -> None:
        """Ours is to be as fast as a fixed figure in the same unit."""
        self.at_least(work, ours, "the goal", Figure(goal, ours.unit), 1)

    def at_most(self, work: str, ours: Figure, name: str, theirs: Figure) -> None:
        found = ours.value / theirs.value
        target = verdict("at most 1x", found <= 1)
        self.rows.append([work, ours, name, theirs, Figure(found, "x"), target])


def size_text(size: int) -> str:
    """The size in its largest unit, with any bytes that are left over."""
    for unit, name in (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"):
        if size >= unit:
            whole, rest = divmod(size, unit)
            return f"{whole} {name}" + (f" + {rest} B" if rest else "")
    return f"{size} B"
