"""Classify prepared scans with an exported model. Needs onnxruntime and nibabel, but not PyTorch.

spikewise export study/model.safetensors --out exported
spikewise prepare new.nii.gz --out prepared    # with the options that exported/model-card.md gives
python examples/onnx_predict.py exported prepared/new.nii.gz
"""

import csv
import json
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import onnxruntime

folder, *paths = map(Path, sys.argv[1:])
settings = json.loads((folder / "preprocessing.json").read_text(encoding="utf-8"))
session = onnxruntime.InferenceSession(folder / "model.onnx")

classes, table = settings["classes"], csv.writer(sys.stdout)
table.writerow(["path", "status", "prediction", *(f"p_{name}" for name in classes), "uncertainty", "steps"])
for path in paths:
    scan = nib.load(path)
    if list(scan.shape) != settings["shape"][1:] or not np.allclose(scan.affine, settings["affine"]):
        sys.exit(f"{path} is not on the model's grid. Make it with: {settings['prepare']}")
    images = scan.get_fdata(dtype=np.float32)[None, None]  # [batch, contrasts, x, y, z]
    probabilities, best, uncertainty, steps, abstain = (
        out[0] for out in session.run(None, {"images": images})
    )
    table.writerow(
        [path, "uncertain" if abstain else "ok", classes[best], *probabilities, uncertainty, steps]
    )
