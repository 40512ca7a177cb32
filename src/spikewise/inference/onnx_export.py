"""The files that `spikewise export` writes."""

import json
from pathlib import Path
from typing import Any

from spikewise.data.export import write_new
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import SavedModel
from spikewise.inference.onnx_card import model_card
from spikewise.inference.onnx_graph import to_onnx
from spikewise.progress import note


def export_model(saved: SavedModel, out: Path) -> list[Path]:
    """Write the graph, its settings and its card, or nothing if that would change a file."""
    if out.exists() and not out.is_dir():
        raise SpikewiseError(f"{out} is a file, but --out names a folder. Choose another --out.")
    note(f"Tracing {saved.name}.")
    settings = _usage(saved)
    contents = {
        out / "model.onnx": to_onnx(saved).SerializeToString(),
        out / "preprocessing.json": (json.dumps(settings, indent=2) + "\n").encode(),
        out / "model-card.md": model_card(saved, settings.get("prepare")).encode(),
    }
    write_new(contents)
    return list(contents)


def _usage(saved: SavedModel) -> dict[str, Any]:
    """What a program must know to feed the graph and to read its answer."""
    preprocessing, scans = saved.preprocessing, saved.preprocessing.scans
    positive = None if saved.positive is None else saved.classes[saved.positive]
    usage = {"classes": saved.classes, "positive": positive}
    if preprocessing.kind != "scans":
        return usage | preprocessing.model_dump(include={"kind", "shape", "value_range"})
    command = f"spikewise prepare SCAN --out DIR --space {scans.space} --voxel-size {scans.voxel_size}"
    grid = scans.model_dump() | {"affine": scans.affine.tolist(), "prepare": command}
    return usage | preprocessing.model_dump(exclude={"scans", "value_range"}) | grid
