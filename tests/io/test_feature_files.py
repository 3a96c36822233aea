import io
import json
import random
import shutil
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from grabtorch import FeatureFile
from grabtorch.io import feature_files

TIME_LIMIT_SECONDS = 2
FEATURES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.integers() | st.floats() | st.text(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(), children),
    max_leaves=4,
)


def write_shard(directory, index, settings_text="{}"):
    names = {"paths": [f"{index}-{row}.png" for row in range(3)], "failed": [], "errors": []}
    path = directory / feature_files.format_shard_name(index)
    feature_files.write_features(path, FEATURES[index], (3, 4), names, settings=settings_text)
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shards")
    for index in range(2):
        write_shard(directory, index)
    feature_files.write_index(directory, 2)
    return directory


def read_rows_or_none(path):
    """Returns all rows, or None if the `ValueError` names `path`."""
    start, rows, message = time.process_time(), None, str(path)
    try:
        file = FeatureFile(path)
        rows = [file[index] for index in range(len(file))]
    except ValueError as error:
        message = str(error)
    assert str(path) in message
    assert time.process_time() - start < TIME_LIMIT_SECONDS
    return rows


def test_fuzzed_indexes_give_the_rows_or_name_the_file(original, tmp_path):
    directory = shutil.copytree(original, tmp_path / "shards")
    fields = {"format_version": st.just(1) | JSON_VALUES, "shards": st.just(2) | JSON_VALUES}
    documents = (st.fixed_dictionaries({}, optional=fields) | JSON_VALUES).map(json.dumps)
    huge = st.sampled_from(
        ["[" * 10**5, f'{{"format_version": 1, "shards": {10**18}}}', "9" * 9999]
    )

    @settings(max_examples=100)
    @given((documents | huge).map(str.encode) | st.binary())
    def check_index(content):
        (directory / "index.json").write_bytes(content)
        if (rows := read_rows_or_none(directory)) is not None:
            assert np.array_equal(rows, np.concatenate(FEATURES[: json.loads(content)["shards"]]))

    check_index()


def test_fuzzed_archives_give_rows_or_name_the_file(original, tmp_path):
    content, path = (original / "shard-000000.npz").read_bytes(), tmp_path / "f.npz"
    generator, outcomes = random.Random(0), set()
    for _ in range(400):
        start, size = generator.randrange(len(content)), generator.choice([1, 4, 99])
        replacement = generator.choice([b"", b"\xff" * size, generator.randbytes(size)])
        path.write_bytes(content[:start] + replacement + content[start + size :])
        rows = read_rows_or_none(path)
        assert rows is None or [row.shape for row in rows] == [(4,)] * 3
        outcomes.add(rows is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("features", np.zeros((2, 4), np.float32)),
        ("features", np.asfortranarray(FEATURES[0])),
        ("features", np.float32(1)),
        ("features", np.array(["a", "b", "c"])),
        ("paths", np.array([{}, {}, {}])),
        ("paths", np.array([["a", "b", "c"]])),
        ("settings", "{"),
        ("format_version", "one"),
        ("format_version", [1, 1]),
    ],
)
def test_an_inconsistent_array_is_rejected(original, tmp_path, key, value):
    with np.load(original / "shard-000000.npz") as stored:
        np.savez(tmp_path / "valid.npz", **stored)
        np.savez(tmp_path / "invalid.npz", **dict(stored) | {key: value})
    assert torch.stack(read_rows_or_none(tmp_path / "valid.npz")).tolist() == FEATURES[0].tolist()
    assert read_rows_or_none(tmp_path / "invalid.npz") is None


@pytest.mark.parametrize("dtype", ["<U0", "<U9"])
def test_a_header_that_claims_a_trillion_paths_is_rejected(original, tmp_path, dtype):
    header, path = io.BytesIO(), tmp_path / "f.npz"
    fields = {"descr": dtype, "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with np.load(original / "shard-000000.npz") as stored:
        np.savez(path, **{key: x for key, x in stored.items() if key != "paths"})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("paths.npy", header.getvalue())
    assert read_rows_or_none(path) is None


def test_shards_of_two_jobs_are_rejected(original, tmp_path):
    directory = Path(shutil.copytree(original, tmp_path / "shards"))
    write_shard(directory, 1, '{"scales": [9]}')
    with pytest.raises(ValueError, match="shards of different settings"):
        FeatureFile(directory)
