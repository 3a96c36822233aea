"""The figures of a report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

from grabtorch._core.text import escape_text
from grabtorch.experiments.results import Evaluation

_ACCURACY_LABEL = "accuracy ± standard error"
_MAX_LABELLED_CLASS_COUNT, _MAX_ANNOTATED_CLASS_COUNT = 80, 30
STYLE: Any = {
    "text.parse_math": False,  # a method's name stays text, dollar signs included
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"])
    * cycler(color=list(matplotlib.color_sequences["tab10"])),
    "font.size": 9,
    "legend.frameon": False,
}


def plot_accuracies(rows: Sequence[Evaluation]) -> Figure:
    figure = Figure((8, 1.2 + 0.32 * len(rows)))
    axes = figure.subplots()
    measured = [(y, *row.compute_accuracy()) for y, row in enumerate(rows)]
    published = [(y + 0.25, p.mean, p.sem) for y, r in enumerate(rows) if (p := r.method.published)]
    for label, values, marker in (("measured", measured, "o"), ("published", published, "s")):
        if values:
            heights, means, sems = zip(*values, strict=True)
            axes.errorbar(means, heights, xerr=sems, fmt=marker, ms=4, capsize=2, label=label)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(xlabel=_ACCURACY_LABEL, ylim=(len(rows) - 0.3, -0.5))
    axes.xaxis.set_major_formatter("{x:.1%}")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _plot_curves(curves: Mapping[str, Sequence[Any]], **labels: Any) -> Figure:
    """Draws curves that each have x, y and optionally the error of y."""
    figure = Figure((8, 4.2))
    axes = figure.subplots()
    lines: list[Any] = [
        axes.errorbar(*curve, lw=1, ms=3, capsize=2, marker="o" if len(curve) > 2 else "")
        for curve in curves.values()
    ]
    axes.set(**labels)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    figure.legend(lines, list(curves), loc="outside right upper")
    return figure


def plot_roc_curves(rows: Sequence[Evaluation]) -> Figure:
    curves = {row.name: row.roc[:2] for row in rows if row.roc}
    labels = {"xlabel": "false accept rate", "ylabel": "true accept rate"}
    least_rate = 1 / max(10, *(row.roc.mismatched_count for row in rows if row.roc))
    figure = _plot_curves(curves, **labels, xscale="log", xlim=(least_rate, 1), ylim=(0, 1))
    # The default labels of a logarithmic axis are math text, which `STYLE` turns off.
    figure.axes[0].xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    figure.axes[0].xaxis.set_minor_formatter("")
    return figure


def plot_cmc_curves(rows: Sequence[Evaluation]) -> Figure:
    curves = {r.name: (np.arange(len(r.details["cmc"])) + 1, r.details["cmc"]) for r in rows}
    return _plot_curves(curves, xlabel="rank", ylabel="identification rate")


def plot_confusion_matrix(row: Evaluation) -> Figure:
    """Draws each class's predictions over all splits, as percentages of its test images."""
    counts, names = np.array(row.details["confusion_matrix"]), row.details["classes"]
    percentages = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure((8, min(3 + 0.25 * len(names), 7.5)))
    axes = figure.subplots()
    # The square root keeps rare confusions visible.
    image = axes.imshow(percentages, cmap="Blues", norm=PowerNorm(0.5, 0, 100))
    figure.colorbar(image, shrink=0.7, label="% of the true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    font_size = min(8, 330 / len(names))
    if len(names) <= _MAX_LABELLED_CLASS_COUNT:
        labels = [escape_text(name)[:30] for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=90, size=font_size)
        axes.set_yticks(range(len(names)), labels, size=font_size)
    for y, x in np.argwhere(counts) if len(names) <= _MAX_ANNOTATED_CLASS_COUNT else ():
        value = percentages[y, x]
        text, colour = f"{value:.{int(value < 100)}f}", "white" if value > 40 else "black"
        axes.text(x, y, text, ha="center", va="center", c=colour, size=min(7, 140 / len(names)))
    return figure


def plot_group_weights(row: Evaluation) -> Figure:
    """Draws the geometric mean and the range of each group's learned weight over the splits."""
    names = list(row.details["weights"][0])
    weights = np.array([[*split.values()] for split in row.details["weights"]])
    figure = Figure((8, 0.9 + 0.16 * len(names)))
    axes = figure.subplots()
    axes.hlines(range(len(names)), weights.min(0), weights.max(0), alpha=0.4)
    axes.plot(np.exp(np.log(weights).mean(0)), range(len(names)), "o", ms=4)
    axes.set_yticks(range(len(names)), names, size=7)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="weight: mean and range over the splits", ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.3)
    return figure


def plot_downsampling(rows: Sequence[Evaluation]) -> Figure:
    points = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.shrink or 1):
        points[row.method.name].append((row.shrink, *row.compute_accuracy()))
    curves = {name: list(zip(*values, strict=True)) for name, values in points.items()}
    figure = _plot_curves(
        curves, xscale="log", xlabel="size of the second image", ylabel=_ACCURACY_LABEL
    )
    sizes = next(iter(curves.values()))[0]
    figure.axes[0].set_xticks(sizes, [f"1/{size:g}" if size != 1 else "full" for size in sizes])
    figure.axes[0].minorticks_off()
    return figure


def plot_yaw_differences(rows: Sequence[Evaluation]) -> Figure:
    curves = {}
    for row in rows:
        bands = row.details["by_yaw_difference"]
        points = [((x["from"] + x["to"]) / 2, x["mean"], x["sem"]) for x in bands]
        curves[row.name] = list(zip(*points, strict=True))
    xlabel = "yaw difference within the pair, degrees"
    return _plot_curves(curves, xlabel=xlabel, ylabel=_ACCURACY_LABEL)
