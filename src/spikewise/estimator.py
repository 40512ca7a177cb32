"""A scikit-learn classifier that trains and answers as `spikewise train` and `predict` do."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from spikewise.data.groups import link_groups
from spikewise.data.in_memory import open_given
from spikewise.data.inputs import Input
from spikewise.data.labels import choose_positive, require_class_count
from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import Samples
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import save_model
from spikewise.inference.predictor import Predictor
from spikewise.study.config import Config
from spikewise.study.fitting import fit_model
from spikewise.study.settings import DEFAULT_MODEL, Design, Settings
from spikewise.study.splits import hold_out

# The rest of a study's design says how to read a table and how to cross-validate, which the caller does.
_OWN_DESIGN = {"image_size", "positive", "validation_fraction"}


class SpikingClassifier(ClassifierMixin, BaseEstimator):
    """Classify scans or images, given as paths, nibabel images or arrays.

    Args:
        model: A name from `list_models()`.
        random_state: The seed of the validation split, the weights and the batches.
        device: Where to train: "auto", "cpu", "cuda" or "mps".
        n_jobs: Scans that are prepared at once. Default: one for each core.
        **settings: Any setting of the model, of training or of preprocessing, such as `epochs`, `alpha` or
            `voxel_size`. Each is a parameter like the others, so `set_params` and searches can add one.

    Attributes:
        classes_: The labels, sorted.
        saved_: The network (`saved_.model`) with its preprocessing, exit threshold and calibration.
        history_: The loss and the validation scores of each epoch.
    """

    # With metadata routing on, subjects reach `fit` without being asked for.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        n_jobs: int | None = None,
        **settings: Any,
    ) -> None:
        self.model, self.random_state, self.device, self.n_jobs = model, random_state, device, n_jobs
        self.__dict__.update(settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {key: value for key, value in sorted(vars(self).items()) if key == key.strip("_")}

    def set_params(self, **params: Any) -> Self:
        """As with any parameter, `fit` is what refuses an unknown name or a bad value."""
        self.__dict__.update(params)
        return self

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train on part of `X`; the rest chooses the exit threshold and the calibration.

        `groups` names each sample's subject. No subject, nor copies of one scan, is in both parts.
        """
        settings = self._settings()
        design, name = settings.design, settings.only_network
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        check_consistent_length(X, y, groups)
        classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        names = tuple(map(str, classes))
        require_class_count(names, "y")
        positive = choose_positive(names, counts.tolist(), design.positive)
        subjects = np.arange(len(labels)) if groups is None else pd.factorize(column_or_1d(groups))[0]
        if subjects.min() < 0:
            raise SpikewiseError(f"groups[{subjects.argmin()}] is missing. Name every sample's subject.")

        with self._opened(X, settings.scans, design.image_size) as (samples, _, scratch):
            linked = link_groups(subjects, samples.digests)
            parts = hold_out(np.arange(len(labels)), labels, linked, design.validation_fraction, design.seed)
            plan = settings.plan(name, samples.shape, len(parts[0]), len(names))
            self.saved_, fitted = fit_model(
                *(plan, samples, labels, linked, names, positive, *parts),
                seed=design.seed,
                checkpoint=scratch / "checkpoint.safetensors",
                device=self.device,
            )
        self.classes_, self.history_ = classes, pd.DataFrame(fitted.history)
        return self

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The rows of `spikewise predict`, whose `status` says where the model abstains."""
        check_is_fitted(self)
        preprocessing = self.saved_.preprocessing
        with self._opened(X, preprocessing.scans, preprocessing=preprocessing) as (samples, names, _):
            table = Predictor(self.saved_).answer(_inputs(samples, names))
        if len(failures := table["message"][table["status"] == "failed"]):
            raise SpikewiseError("\n".join(failures))
        return table

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities at each sample's exit, in the order of `classes_`."""
        return self.predict_table(X)[[f"p_{name}" for name in self.saved_.classes]].to_numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of every sample, also where the model would abstain."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `spikewise predict`, `evaluate`, `explain` and `export` take."""
        check_is_fitted(self)
        save_model(Path(path), self.saved_)

    def _settings(self) -> Settings:
        values = {
            key: value.item() if isinstance(value, np.generic) else value  # searches draw NumPy's numbers
            for key, value in self.get_params().items()
            if key not in ("device", "n_jobs") and value is not None
        }
        if foreign := sorted(values.keys() & (Design.model_fields.keys() - _OWN_DESIGN)):
            raise SpikewiseError(
                f"{foreign[0]} is a setting of the commands, not of SpikingClassifier. Remove it: labels and "
                "subjects go to fit, folds to scikit-learn's cv, and the seed is random_state."
            )
        seed = values.pop("random_state", None)
        seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        models = [values.pop("model", DEFAULT_MODEL)]
        return Settings(Config(values | {"models": models, "seed": seed % 2**31}))

    @contextmanager
    def _opened(
        self,
        X: Any,
        scans: ScanSettings,
        image_size: int | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> Iterator[tuple[Samples, list[str], Path]]:
        jobs = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        with TemporaryDirectory(prefix="spikewise-") as scratch:
            samples, names = open_given(X, Path(scratch), scans, image_size, jobs, preprocessing)
            for text in samples.notes:
                warnings.warn(text, stacklevel=4)
            yield samples, names, Path(scratch)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = False, True
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def _inputs(samples: Samples, names: list[str]) -> Iterator[Input]:
    for row, name in enumerate(names):
        scan = samples.scans[row] if samples.scans else None
        doubts = ("; ".join(scan.notes), scan.poor_fit) if scan else ("", False)
        yield Input(name, samples.batch([row])[0], *doubts)
