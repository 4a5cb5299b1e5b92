"""A regression's figures. Import this only after `page.import_figures` has set Matplotlib up."""

import numpy as np
from matplotlib.figure import Figure

from ad_ray.report.figures import SQUARE
from ad_ray.report.palette import BLUE, GREY

_POINTS: dict = {"s": 16, "color": BLUE, "alpha": 0.55, "linewidths": 0}


def scatter(target: str, values: np.ndarray, estimates: np.ndarray) -> Figure:
    """Draw the estimates against the true values, with both axes on one scale."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    ends = [min(values.min(), estimates.min()), max(values.max(), estimates.max())]
    axes.plot(ends, ends, color=GREY, linestyle=":")
    axes.scatter(values, estimates, **_POINTS)
    axes.set(xlabel=f"True {target}", ylabel=f"Estimated {target}")
    return figure


def errors(target: str, values: np.ndarray, estimates: np.ndarray) -> Figure:
    """Draw each estimate's error against the true value."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linestyle=":")
    axes.scatter(values, estimates - values, **_POINTS)
    axes.set(xlabel=f"True {target}", ylabel="Estimate minus truth")
    return figure
