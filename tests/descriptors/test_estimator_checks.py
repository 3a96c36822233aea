"""scikit-learn's estimator checks, which build only tables of 1 to 10 columns.

A table is not a set of images, which the default estimators declare in their tags, so scikit-learn
would run no check on them. Here each check runs twice instead: on the default estimator, with its
tables drawn as images; and on its own tables, with `image_shape` set.
"""

import numpy as np
import pytest
from sklearn.utils import estimator_checks

from grabtorch import GRABClassifier, GRABTransformer

ROW_SETTINGS = {"scales": (3,), "grid": (1, 1), "image_shape": (1, -1)}
ROW_ESTIMATORS = [GRABClassifier(**ROW_SETTINGS), GRABTransformer(**ROW_SETTINGS)]

_ONLY_TABLES = "it passes a table unchanged, and expects the error message for tables"
_ANY_SIZE = "it expects an error for another input size, but images may have any size"
_TWO_AXES = "its own code assumes that X has two axes"
_SPARSE = "a sparse matrix cannot have three axes"
INAPPLICABLE_TO_IMAGES = {
    "check_complex_data": _ONLY_TABLES,
    "check_estimators_empty_data_messages": _ONLY_TABLES,
    "check_estimators_nan_inf": _ONLY_TABLES,
    "check_fit2d_predict1d": "it passes one image, and expects the error message for one row",
    "check_dtype_object": "pixels cannot be Python objects",
    "check_estimator_sparse_array": _SPARSE,
    "check_estimator_sparse_matrix": _SPARSE,
    "check_estimator_sparse_tag": _SPARSE,
    "check_classifiers_train": _ANY_SIZE,
    "check_estimators_partial_fit_n_features": _ANY_SIZE,
    "check_methods_subset_invariance": _TWO_AXES,
    "check_n_features_in": _TWO_AXES,
    "check_transformer_data_not_an_array": _TWO_AXES,
    "check_transformer_general": _TWO_AXES,
}
"""Each of these passes on rows."""


def list_checks(reasons):
    return [
        pytest.param(
            estimator,
            check,
            id=f"{type(estimator).__name__}-{name}",
            marks=[pytest.mark.skip(reasons[name])] if name in reasons else [],
        )
        for row_estimator in ROW_ESTIMATORS
        for estimator, check in estimator_checks.estimator_checks_generator(row_estimator)
        for name in [getattr(check, "func", check).__name__]
    ]


def draw_rows(estimator, table, X_test=None, **_):
    """Returns an image for each row: waves whose amplitudes are its values."""
    if X_test is not None:
        return draw_rows(estimator, table), draw_rows(estimator, X_test)
    y, x = np.mgrid[:16, :16]
    angles = np.arange(np.shape(table)[1] + 1)[:, None, None]
    waves = np.sin(0.4 * (x * np.cos(angles) + y * np.sin(angles)))
    return (np.tensordot(table, waves[1:], 1) + waves[0]).astype(np.asarray(table).dtype)


def select_first_column(estimator, labels):
    return labels[:, 0] if np.ndim(labels) == 2 else labels


@pytest.mark.parametrize(("estimator", "check"), list_checks(INAPPLICABLE_TO_IMAGES))
def test_default_estimators_pass_on_images(estimator, check, monkeypatch):
    # The checks adapt their data with these functions. Some take the first column as labels.
    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", draw_rows)
    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_y", select_first_column)
    check(type(estimator)())


@pytest.mark.parametrize(("estimator", "check"), list_checks({}))
def test_estimators_with_image_shape_pass_on_rows(estimator, check):
    check(estimator)
