"""Whether evidence maps mean something: `python -m benchmarks.maps [--data TABLE --label COLUMN]`.

Without --data it uses the synthetic cohort, once for each place of the planted effect.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from nibabel.affines import apply_affine
from scipy import ndimage
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, interpolate

from spikewise.data.cohort import survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.prepare import ScanSettings
from spikewise.data.samples import load_samples
from spikewise.data.synthetic import EFFECT_CENTRE, EFFECT_RADIUS_MM, Point, write_demo_cohort
from spikewise.inference.freezing import freeze
from spikewise.models.registry import create_model
from spikewise.nn import refresh_statistics
from spikewise.probes.maps import POINTS, Mapper, log_odds, mean_sample
from spikewise.training.fit import fit, settings_for_data
from spikewise.training.recipe import default_recipe

MODEL = "vt-snn-xnor"
PLACES = {
    "left temporal": EFFECT_CENTRE,
    "right temporal": (36.0, -16.0, -12.0),
    "right frontal": (26.0, 34.0, 22.0),
}
REGION_MM, HIDDEN_SHARE = 16, 0.05


@dataclass(frozen=True)
class Trial:
    """A trained model, one with random weights, and the scans that both were kept from."""

    model: nn.Module
    untrained: nn.Module
    reference: Tensor
    scans: Tensor
    labels: Tensor
    grid: ScanSettings

    def maps(self, model: nn.Module, reference: Tensor, points: int = POINTS) -> np.ndarray:
        """Each scan's evidence for its true class."""
        mapper = Mapper(model, reference)
        pairs = zip(self.scans.split(1), self.labels.split(1), strict=True)
        return np.concatenate([mapper.evidence(scan, label, points) for scan, label in pairs])

    def random_maps(self) -> np.ndarray:
        return np.random.default_rng(0).normal(size=self.scans[:, 0].shape)

    def peak_distances(self, maps: np.ndarray, centre: Point) -> np.ndarray:
        peaks = [ndimage.maximum_position(values) for values in maps]
        return np.linalg.norm(apply_affine(self.grid.affine, peaks) - centre, axis=1)

    def log_odds(self, scans: Tensor) -> Tensor:
        frozen = freeze(self.model)
        return log_odds(torch.cat([frozen(scan) for scan in scans.split(1)], dim=1), self.labels)

    def fall_when_hidden(self, maps: np.ndarray) -> Tensor:
        """How far the true class's log-odds fall when the brain's top regions become the mean scan's."""
        side = round(REGION_MM / self.grid.voxel_size)
        in_brain = avg_pool3d((self.reference != 0).float(), side) >= 0.5
        regions = avg_pool3d(torch.from_numpy(maps)[:, None], side).masked_fill(~in_brain, -torch.inf)
        least = regions.flatten(1).topk(round(HIDDEN_SHARE * int(in_brain.sum()))).values[:, -1]
        hidden = interpolate((regions >= least.view(-1, 1, 1, 1, 1)).float(), scale_factor=side) > 0
        return self.log_odds(self.scans) - self.log_odds(torch.where(hidden, self.reference, self.scans))


def run_trial(table: Path, label: str, grid: ScanSettings, epochs: int) -> Trial:
    """Train the default model on 70% of a cohort that has one scan for each subject."""
    cohort = survey_cohort(table, Findings(), label=label)
    samples, classes = load_samples(cohort, grid), len(cohort.classes)
    train, test = train_test_split(
        np.arange(len(cohort)), test_size=0.3, stratify=cohort.labels, random_state=0
    )
    recipe = default_recipe(MODEL, samples.shape, len(train), classes).model_copy(update={"epochs": epochs})
    with tempfile.TemporaryDirectory() as folder:
        data = samples, cohort.labels, classes, train, train[:0]
        model = fit(
            MODEL, {}, recipe, *data, seed=0, checkpoint=Path(folder, "checkpoint"), device="cpu"
        ).model
    torch.manual_seed(1)
    untrained = create_model(MODEL, **settings_for_data(MODEL, {}, samples.shape, classes))
    refresh_statistics(untrained, [torch.from_numpy(samples.batch(train[:8]))])
    scans, labels = torch.from_numpy(samples.batch(test)), torch.as_tensor(cohort.labels[test])
    return Trial(model, untrained, mean_sample(samples, train), scans, labels, grid)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(first, second, strict=True)])


def report(name: str, trial: Trial, centre: Point | None = None) -> None:
    methods = {
        "explain": trial.maps(trial.model, trial.reference),
        "one point": trial.maps(trial.model, trial.reference, 1),
        "from a blank image": trial.maps(trial.model, 0 * trial.reference),
        "random weights": trial.maps(trial.untrained, trial.reference),
        "random regions": trial.random_maps(),
    }
    rows = {}
    for method, maps in methods.items():
        rows[method] = {
            "fall": trial.fall_when_hidden(maps).mean().item(),
            "correlation": correlations(maps, methods["explain"]).mean(),
        }
        if centre:
            rows[method]["peaks in region"] = (trial.peak_distances(maps, centre) < EFFECT_RADIUS_MM).sum()
    odds = trial.log_odds(trial.scans)
    print(f"\n{name}: {(odds > 0).sum()} of {len(odds)} correct, mean log-odds {odds.mean():.1f}")
    print(pd.DataFrame(rows).T.round(2), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a table of raw scans")
    parser.add_argument("--label", default="diagnosis")
    parser.add_argument("--epochs", type=int, default=10)
    given = parser.parse_args()
    if given.data:
        report(str(given.data), run_trial(given.data, given.label, ScanSettings(), given.epochs))
        return
    for name, centre in PLACES.items():
        with tempfile.TemporaryDirectory() as folder:
            table = write_demo_cohort(Path(folder), effect_centre=centre, registered=True)
            report(name, run_trial(table, given.label, ScanSettings(space="standard"), given.epochs), centre)


if __name__ == "__main__":
    main()
