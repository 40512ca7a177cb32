"""scikit-learn's own checks. They feed tables, so an adapter shows each row to the classifier as an image."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_no_attributes_set_in_init, parametrize_with_checks

import spikewise as sw


def as_images(table):
    """A band of 4 × 8 pixels for each feature. Anything but a dense table passes through as it is."""
    rows = np.asarray(table)
    return np.tile(rows.repeat(4, 1)[:, None, :, None], 8) if rows.ndim == 2 else table


class OnTables(sw.SpikingClassifier):
    def fit(self, X, y, groups=None):
        return super().fit(as_images(X), y, groups)

    def predict_table(self, X):
        return super().predict_table(as_images(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = type(tags.input_tags)()
        return tags


NOT_APPLICABLE = {
    "check_n_features_in": "images and paths have no columns to count",
    "check_n_features_in_after_fitting": "images and paths have no columns to count",
    "check_estimators_empty_data_messages": "empty input is refused, but not as having 0 features",
    "check_fit2d_predict1d": "one row of numbers is refused, but not with the advice to make it a table",
    "check_no_attributes_set_in_init": "it knows no **settings, so it runs below without them",
}


@pytest.mark.slow
@parametrize_with_checks(
    [OnTables(width=16, depth=1, heads=2, steps=2, epochs=4, learning_rate=0.02)],
    expected_failed_checks=lambda estimator: NOT_APPLICABLE,
)
def test_check(estimator, check):
    check(estimator)


def test_the_constructor_sets_only_parameters():
    check_no_attributes_set_in_init("SpikingClassifier", sw.SpikingClassifier())
