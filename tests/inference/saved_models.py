"""Small model files for tests.

`python -m tests.inference.saved_models` writes the fixture of the current format version. Run it once for
each new version, and keep the older fixtures as they are.
"""

import json
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from spikewise.data.preprocessing import Preprocessing
from spikewise.inference.calibration import Calibration
from spikewise.inference.certificate import Certificate
from spikewise.inference.familiarity import Familiarity
from spikewise.inference.model_file import FORMAT, SavedModel, save_model
from spikewise.models.registry import create_model
from spikewise.nn import refresh_statistics

FIXTURES = Path(__file__).parent / "fixtures"
IMAGES = Preprocessing(kind="images", shape=(1, 32, 32))
TINY_VT_SNN = {"width": 16, "depth": 1, "heads": 2, "mlp_ratio": 1}


def stripes(count=8, shape=IMAGES.shape):
    """Different patterns of values from 0 to 1, which need no random generator."""
    positions = torch.arange(torch.Size(shape).numel())
    return torch.stack([(positions * (2 * n + 1) // 7 % 16).view(shape) / 16 for n in range(count)])


def write_images(folder):
    folder.mkdir()
    files = [folder / f"{number}.png" for number in range(8)]
    for file, image in zip(files, stripes(), strict=True):
        Image.fromarray((255 * image[0]).byte().numpy()).save(file)
    return files


def untrained(preprocessing=IMAGES, name="vt-snn", settings=TINY_VT_SNN, threshold=0.6, examples=None):
    """A model with random weights whose answers depend on the input."""
    channels, *space = preprocessing.shape
    torch.manual_seed(0)
    model = create_model(name, num_classes=2, in_channels=channels, input_shape=space, **settings)
    for key, parameter in model.named_parameters():
        if key.endswith("norm.bias"):
            parameter.data.fill_(0.5)  # so that every layer fires
    refresh_statistics(model, [stripes(shape=preprocessing.shape) if examples is None else examples])
    return SavedModel(
        name, model.eval(), ("control", "é=1"), 1, preprocessing, threshold, frozenset({"ab", "cd"})
    )


def finished(**choices):
    """With all else that training leaves in a model file."""
    saved = untrained(**choices)
    certificate = Certificate(
        status="certified", threshold=0.6, subjects=80, disagreements=1, needed=45, risk=0.05, confidence=0.9
    )
    return replace(
        saved,
        calibration=Calibration(temperature=2, min_lead=0.125),
        familiarity=Familiarity(IMAGES.shape).learn(lambda: [stripes()]),
        certificate=certificate,
        reference=stripes().mean(0),
    )


if __name__ == "__main__":
    saved, stem = finished(), FIXTURES / f"model-v{FORMAT.version}"
    save_model(stem.with_suffix(".safetensors"), saved)
    stem.with_suffix(".json").write_text(json.dumps(saved.model(stripes()).mean(0).tolist()) + "\n")
