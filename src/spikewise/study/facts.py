"""What a report must know of how a run was made, and of the model that it left."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spikewise.inference.model_file import SavedModel
from spikewise.study.dataset import Dataset
from spikewise.study.metrics import RESAMPLES
from spikewise.study.settings import Design, Plan
from spikewise.study.splits import Split
from spikewise.study.summary import Methods, Shipped, Sizes
from spikewise.training.selection import picks_best_epoch


def describe_methods(
    dataset: Dataset, design: Design, splits: Mapping[str, Split], plan: Plan | None, folds_by: Any = None
) -> Methods:
    return Methods(
        folds_by=folds_by,
        splits=[sizes(name, split) for name, split in splits.items()],
        picks_epoch=plan is not None
        and any(picks_best_epoch(plan.recipe, len(split.validation)) for split in splits.values()),
        resamples=RESAMPLES,
        initial=design.init and Path(design.init).name,
        already_seen=len(dataset.seen),
        has_subjects=dataset.cohort.subjects is not None,
        preprocessing=dataset.samples.preprocessing,
    )


def describe_model(saved: SavedModel, **more: Any) -> Shipped:
    facts = {
        "input_shape": saved.preprocessing.shape,
        "settings": saved.settings,
        "steps": saved.settings.get("steps", 1),
        "threshold": saved.threshold,
        "temperature": saved.calibration.temperature,
        "certificate": saved.certificate,
    }
    return Shipped.model_validate(facts | more)


def sizes(name: str, split: Split) -> Sizes:
    return Sizes(name=name, train=len(split.train), validation=len(split.validation), test=len(split.test))
