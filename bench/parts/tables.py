"""Prints times beside their peers' and their targets."""

from collections.abc import Callable
from dataclasses import dataclass

from .launch import GIB, KIB, MIB, Output

PEERS = ("nccl", "nccl-equal", "mpi", "mpi-apart", "gloo")
ASIDE = ("floor", "nccl-windows", "bare", "reporting")

Target = Callable[[str, str, int], float | None]


@dataclass(frozen=True)
class Ratio:
    operation: str
    dtype: str
    size: int
    value: float
    target: float | None


# Each comparison that has been printed, by its title.
printed: dict[str, list[Ratio]] = {}


def size_text(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def verdict(value: float, target: float | None) -> str:
    if target is None:
        return ""
    return f"{target:8g}  {'met' if value <= target else 'MISSED'}"


def print_comparison(
    title: str, output: Output, target: Target, aside: tuple[str, ...] = ()
) -> None:
    """The ratio is Belay's slowest time over its peers' fastest. Names aside are only shown."""
    rows: dict[tuple[str, str, int], dict[str, float]] = {}
    for name, operation, dtype, size, microseconds in output.of_kind("time"):
        rows.setdefault((operation, dtype, int(size)), {})[name] = float(microseconds)
    names = list(dict.fromkeys(name for times in rows.values() for name in times))

    print(f"\n{title}; microseconds; {output.versions()}")
    columns = "".join(f"{name:>13}" for name in names)
    print(f"operation      type     size{columns}   ratio  target")
    for (operation, dtype, count), times in rows.items():
        line = f"{operation:14} {dtype:4} {size_text(count):>8}"
        line += "".join(f"{times[name]:13.2f}" if name in times else " " * 13 for name in names)
        counted = {name: taken for name, taken in times.items() if name not in ASIDE + aside}
        ours = [taken for name, taken in counted.items() if name not in PEERS]
        theirs = [taken for name, taken in counted.items() if name in PEERS]
        if ours and theirs:
            value = max(ours) / min(theirs)
            ratio = Ratio(operation, dtype, count, value, target(operation, dtype, count))
            printed.setdefault(title, []).append(ratio)
            line += f"{value:8.2f}{verdict(value, ratio.target)}"
        print(line, flush=True)
    output.check()
