from types import SimpleNamespace

import matplotlib
import numpy as np

from grabtorch.experiments.report import plots
from grabtorch.experiments.statistics import compute_roc


def test_the_roc_axis_is_logarithmic_with_plain_labels():
    roc = compute_roc(np.arange(2000) % 2, np.arange(2000))
    with matplotlib.rc_context(plots.STYLE):
        (axes,) = plots.plot_roc_curves([SimpleNamespace(name="a", roc=roc)]).axes
        labels = {label.get_text() for label in axes.get_xticklabels()}
    assert (axes.get_xscale(), axes.get_xlim()) == ("log", (0.001, 1))
    assert {"0.1%", "1%", "10%", "100%"} <= labels
