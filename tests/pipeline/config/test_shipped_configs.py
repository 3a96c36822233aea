from pathlib import Path

import pytest

from grabtorch.pipeline.config.loading import load_experiment


def test_shipped_configs_load_by_name():
    files = sorted((Path(__file__).parents[3] / "configs").iterdir())
    assert len(files) == 14
    for file in files:
        assert load_experiment(file.stem).title in file.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["quickstart", "learned-scales", "pose-study", "thesis-mesh"])
def test_a_difference_between_heads_is_measured_on_equal_features(name):
    experiment = load_experiment(name)
    methods = {method.name: method for method in experiment.methods}
    for first, second in ([methods[x] for x in names] for names in experiment.differences):
        if first.get_head_name() != second.get_head_name():
            assert (first.get_views(), first.mirror) == (second.get_views(), second.mirror)
