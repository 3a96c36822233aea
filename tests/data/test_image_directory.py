import torch
from rendered_people import assert_disjoint_folds, write_people

from grabtorch import Pairs, load_people


def test_folds_are_seeded_and_share_no_person(tmp_path):
    directory = write_people(tmp_path / "people")
    datasets = [load_people(directory, seed=seed) for seed in (0, 0, 1)]
    assert_disjoint_folds(datasets[0])
    assert (len(datasets[0].folds), datasets[0].identifier) == (4, "directory/people")
    first, repeated, reseeded = (Pairs.join(dataset.folds).photos for dataset in datasets)
    assert torch.equal(first, repeated)
    assert not torch.equal(first, reseeded)


def test_unrelated_files_beside_the_subdirectories_are_skipped(tmp_path, caplog):
    directory = write_people(tmp_path / "people")
    expected = load_people(directory).names
    for name in ("montage.png", "README.txt"):
        (directory / name).touch()
    assert load_people(directory).names == expected
    assert all(name in caplog.text for name in ("montage.png", "README.txt"))
