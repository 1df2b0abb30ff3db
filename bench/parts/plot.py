"""Draws the comparisons that have been printed."""

import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .tables import Ratio, size_text

COLUMNS = 3


def spaced(sizes: list[int]) -> list[int]:
    """Those whose labels have room on a logarithmic axis."""
    step = (sizes[-1] / sizes[0]) ** (1 / 7)
    kept = sizes[:1]
    for size in sizes[1:]:
        if size >= kept[-1] * step:
            kept.append(size)
    return kept


def draw_panel(axes: Axes, title: str, ratios: list[Ratio]) -> None:
    for operation, dtype in dict.fromkeys((ratio.operation, ratio.dtype) for ratio in ratios):
        line = [(r.size, r.value) for r in ratios if (r.operation, r.dtype) == (operation, dtype)]
        axes.plot(*zip(*line, strict=True), marker=".", label=f"{operation}, {dtype}")
    if targets := sorted({(r.size, r.target) for r in ratios if r.target}):
        axes.plot(*zip(*targets, strict=True), "k_", markersize=12, label="target")
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    ticks = spaced(sorted({ratio.size for ratio in ratios}))
    axes.set_xticks(ticks, [size_text(size) for size in ticks])
    axes.set_ylim(0, 1.1 * max(1, *(ratio.value for ratio in ratios)))
    axes.set_title(title, wrap=True)
    axes.legend(fontsize="small", ncols=2)


def draw(comparisons: dict[str, list[Ratio]], path: Path) -> None:
    """A panel for each. The file's suffix names its format."""
    columns = min(COLUMNS, len(comparisons))
    rows = math.ceil(len(comparisons) / columns)
    with rc_context({"font.size": 8, "axes.titlesize": 8, "svg.fonttype": "none"}):
        figure = Figure(figsize=(4 * columns, 2.5 * rows + 0.3), layout="constrained")
        figure.suptitle("Belay's time as a share of its peer's; lower is faster")
        for index, (title, ratios) in enumerate(comparisons.items()):
            draw_panel(figure.add_subplot(rows, columns, index + 1), title, ratios)
        figure.savefig(path)
