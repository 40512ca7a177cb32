"""The model card of an exported model. It is written from the model alone, so it names no subject or file."""

import json
from dataclasses import asdict
from typing import Any

from spikewise import __version__
from spikewise.data.preprocessing import Preprocessing
from spikewise.inference.model_file import SavedModel
from spikewise.inference.onnx_graph import INPUT, OPSET

_CARD = """\
# Model card: {name}

A classifier of {kind} with {parameters:,} parameters, exported by spikewise {version} in ONNX opset {opset}.
It is for research: it is not a medical device, and was not validated for decisions about patients.

## Classes

In the order of the outputs:

{classes}

## Input

`{input}`: float32 {shape}, for any batch size. `preprocessing.json` has these settings for programs.

{preparation}

## Outputs

Each has a row for each sample.

| name | type | meaning |
|---|---|---|
| `probabilities` | float32 [batch, {count}] | softmax of the logits at the exit ÷ {temperature:.3g} |
| `prediction` | int64 | the index of the likeliest class |
| `uncertainty` | float32 | classes ÷ total Dirichlet evidence: 1 with no evidence, towards 0 with much |
| `steps` | int64 | the time steps that the sample ran |
| `abstain` | bool | the evidence is too weak, or the input is unlike the training samples |

An input with NaN or infinite values gets NaN probabilities, and `abstain`.

## Early exit

{exit}

## Data and performance

The model file records {seen:,} distinct samples as seen in training or validation. It holds no scores:
those are in the report of the run that made it. Expect less on other scanners, protocols and populations,
and measure that with `spikewise evaluate` first. The graph holds averages over the training samples, but
no names and no hashes of them.

## Model settings

{settings}
"""


def model_card(saved: SavedModel, prepare_command: str | None) -> str:
    model: Any = saved.model
    return _CARD.format(
        name=saved.name,
        kind={"scans": "brain scans"}.get(saved.preprocessing.kind, "images"),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        version=__version__,
        opset=OPSET,
        classes="\n".join(
            f"    {index}: {_quoted(name)}{' (positive)' * (index == saved.positive)}"
            for index, name in enumerate(saved.classes)
        ),
        input=INPUT,
        shape=f"[batch, {', '.join(map(str, saved.preprocessing.shape))}]",
        preparation=_preparation(saved.preprocessing, prepare_command),
        count=len(saved.classes),
        temperature=saved.calibration.temperature,
        exit=_exit(saved, model.steps),
        seen=len(saved.digests),
        settings="\n".join(
            f"    {key} = {_quoted(value)}"
            for key, value in asdict(model.settings).items()
            if value is not None
        ),
    )


def _quoted(value: Any) -> str:
    """On one line, so that a user's text stays inside its indented block, where Markdown reads none of it."""
    return json.dumps(value, ensure_ascii=False)


def _preparation(preprocessing: Preprocessing, command: str | None) -> str:
    if preprocessing.kind == "scans":
        contrasts = f"\n\nStack the contrasts in this order:\n\n    {_quoted(preprocessing.channels)}"
        return (
            "Give it the voxels of `NAME.nii.gz`, unchanged and in the file's axis order, from\n\n"
            f"    {command}\n\nThat command reports a poor registration, which `abstain` knows nothing of."
            + contrasts
            * (len(preprocessing.channels) > 1)
        )
    low, high = preprocessing.value_range
    resizing = " Resize a picture bilinearly, without cropping." * (len(preprocessing.shape) == 3)
    return (
        f"Put the channels first.{resizing} Divide 8-bit values by 255 and 16-bit unsigned values by 65535. "
        f"Map any others linearly, so that {low:.9g} becomes 0 and {high:.9g} becomes 1."
    )


def _exit(saved: SavedModel, steps: int) -> str:
    if steps == 1 or saved.threshold >= 1:
        return f"None: every sample runs {steps} step{'s' * (steps > 1)}."
    return (
        f"A sample stops once the largest softmax value of its mean logits exceeds {saved.threshold:g}, "
        f"or after {steps} steps. {saved.certificate.statement if saved.certificate else ''}"
    ).strip()
