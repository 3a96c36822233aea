import pytest
import torch

from grabtorch import GRAB
from grabtorch.experiments.comparison import compare
from grabtorch.experiments.identification import sample_galleries
from grabtorch.pipeline.config.schema import Data, Experiment, Identification, Method
from grabtorch.pipeline.progress import Progress


def test_galleries_and_probes_partition_the_images():
    splits = sample_galleries(torch.arange(36) // 3, 2, 3, 0)
    for gallery, probes in splits:
        assert sorted([*gallery.tolist(), *probes.tolist()]) == [*range(36)]
        assert (probes // 3).tolist() == [*range(12)]
    assert len({tuple(probes.tolist()) for _, probes in splits}) == 3


def test_a_gallery_that_leaves_no_probes_is_rejected():
    with pytest.raises(ValueError, match="over 3 images; got 12, with at most 3"):
        sample_galleries(torch.arange(36) // 3, 3, 3, 0)


def test_the_opencv_row_computes_no_grab_features(monkeypatch):
    calls, forward = [], GRAB.forward
    monkeypatch.setattr(GRAB, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    experiment = Experiment(
        [Method("OpenCV", match="opencv_lbph")],
        data=Data(rendered={"people": 8, "photos_each": 2}, folds=2),
        identification=Identification(enrolled=1),
    )
    compare(experiment, Progress(quiet=True))
    assert not calls  # they would count towards the row's seconds


def test_ranks_do_not_depend_on_the_batch_size(monkeypatch):
    experiment = Experiment(
        [Method("a")],
        data=Data(rendered={"people": 8, "photos_each": 2}, folds=2),
        identification=Identification(enrolled=1),
    )
    (expected,) = compare(experiment, Progress(quiet=True)).rows
    monkeypatch.setattr("grabtorch.experiments.identification._SCORES_PER_BATCH", 16)
    (actual,) = compare(experiment, Progress(quiet=True)).rows
    assert actual.score_rows == expected.score_rows
    assert len({rank for *_, rank in actual.score_rows}) > 1
