import torch

from grabtorch import RenderedFaces
from grabtorch.data.synthetic.dataset import render_dataset


def test_images_depend_only_on_seed_and_index():
    first = RenderedFaces(people=3)[5]
    torch.manual_seed(7)
    torch.testing.assert_close(RenderedFaces(people=9)[5], first)
    assert not torch.equal(RenderedFaces(people=3, seed=1)[5][0], first[0])


def test_folds_share_no_person_and_pair_labels_are_correct():
    faces = RenderedFaces(people=11, photos_each=3)
    dataset = render_dataset(faces, 3, range(len(faces)))
    groups = [*dataset.development, *dataset.folds]
    labels = torch.cat([(group.photos // 3).unique() for group in groups])
    assert sorted(labels.tolist()) == list(range(11))
    for group in groups:
        assert torch.equal((group.photos // 3).diff()[:, 0] == 0, group.same)
        assert group.same.float().mean() == 0.5
