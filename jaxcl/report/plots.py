"""The style that all plots share. Labels may come from users, so none is read as a formula."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from jaxcl.bounds.rounding import SHARE

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#56b4e9")
BLUE, GREEN, ORANGE, RED = COLOURS[:4]
GREY, INK = "#777777", "#222222"
MOST_LABEL_CHARACTERS = 40
LETTERS_AN_INCH = 11


def new_figure(width: float = 7, height: float = 4.4) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def style(axes: Axes, xlabel: str, ylabel: str = "", title: str = "", unit: str = "") -> None:
    """For a plot against a count, such as of tasks. `unit` is that of the vertical axis."""
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if unit == SHARE:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def curve(
    axes: Axes,
    tasks: np.ndarray,
    per_seed: ArrayLike,
    colour: str,
    linestyle: Any = "-",
    label: str = "",
) -> None:
    """The mean over the seeds, which are the first axis, in a band of one standard error."""
    values = np.asarray(per_seed)
    mean, marker = values.mean(0), "o" * (len(tasks) == 1)
    # A legend would leave out a name that starts with an underscore.
    label = f" {label}" if label.startswith("_") else label
    axes.plot(tasks, mean, color=colour, linestyle=linestyle, marker=marker, label=label)
    if len(values) > 1:
        error = values.std(0, ddof=1) / np.sqrt(len(values))
        axes.fill_between(tasks, mean - error, mean + error, color=colour, alpha=0.2, lw=0)


def legend(figure: Figure, axes: Axes, columns: int = 2) -> None:
    """Under the figure, for the curves of `axes` that have a label."""
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        room = LETTERS_AN_INCH * figure.get_figwidth()
        columns = columns if sum(sorted(map(len, labels))[-columns:]) <= room else 1
        drawn = figure.legend(handles, labels, loc="outside lower center", ncols=columns)
        drawn.set_frame_on(False)
        for text in drawn.get_texts():
            text.set_parse_math(False)


def round_ticks(least: float, most: float) -> list[float]:
    """A few round numbers that reach from `least` to `most`."""
    locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10])
    ticks = locator.tick_values(least, most if most > least else 1)
    return [round(float(tick), 12) + 0.0 for tick in ticks]


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A name in another script is drawn as boxes, which is no reason to alarm anyone.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return image.getvalue()
