import torch

from grabtorch.training.batches import parse_batch
from grabtorch.training.sample import StreamSample

LABELS = torch.arange(600) // 6


def sample_indices(capacity, batches, labels=LABELS):
    """Returns the sorted indices that a sample keeps, of images whose pixels are their index."""
    sample = StreamSample(capacity)
    for indices in batches:
        images = indices.float()[:, None, None].expand(-1, 5, 5)
        sample.add_batch(parse_batch((images, labels[indices]), images.device))
        stored = sum(len(rows["targets"]) for x in sample._chunks.values() for rows in x)
        assert stored < 1.5 * capacity
    (rows,) = sample.get_rows()
    indices = rows["faces"][:, 0, 0, 0].long()
    assert torch.equal(rows["targets"], labels[indices])
    return sorted(indices.tolist())


def test_the_sample_is_independent_of_order_batches_and_repetition():
    expected = sample_indices(40, torch.arange(600).split(7))
    assert sample_indices(40, (torch.randperm(1800) % 600).split(64)) == expected
    assert len(set(expected)) == 40


def test_a_short_stream_is_kept_whole():
    assert sample_indices(40, torch.arange(30).repeat(5).split(8)) == list(range(30))


def test_many_labels_keep_matched_pairs_and_rare_labels_are_kept():
    counts = LABELS[sample_indices(40, torch.randperm(600).split(32))].unique(return_counts=True)[1]
    assert counts.tolist() == [4] * 10
    is_rare = (torch.arange(600) < 5).long()
    assert sample_indices(40, torch.randperm(600).split(32), is_rare)[:5] == list(range(5))
