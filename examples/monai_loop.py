"""A MONAI data set feeds a spikewise model in a plain training loop. The volumes are synthetic.

Needs `pip install monai`.
"""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.utils import set_determinism

import spikewise as sw

SHAPE = (16, 16, 16)
set_determinism(0)

with tempfile.TemporaryDirectory() as folder:
    # Noise, with a bright cube in class 1. Your own list of {"image": path, "label": index} goes here.
    records = [{"image": Path(folder, f"{index}.nii"), "label": index % 2} for index in range(48)]
    for record in records:
        voxels = np.random.rand(*SHAPE)
        voxels[2:8, 2:8, 2:8] += 0.5 * record["label"]
        nib.Nifti1Image(voxels, np.eye(4)).to_filename(record["image"])
    read = transforms.Compose(
        [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.Orientationd("image", axcodes="RAS", labels=None),
            transforms.NormalizeIntensityd("image"),
        ]
    )
    dataset = CacheDataset(records, read, progress=False)
train, test = DataLoader(dataset[:32], batch_size=8, shuffle=True), DataLoader(dataset[32:], batch_size=16)

model = sw.create_model("vt-snn-xnor", num_classes=2, input_shape=SHAPE)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
for _ in range(5):
    for batch in train:
        logits = model(batch["image"])  # [T, B, classes]
        loss = torch.nn.functional.cross_entropy(logits.mean(0), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

# Batch norm's running averages lag behind the weights, and stale ones can silence a spiking network.
sw.nn.refresh_statistics(model, (batch["image"] for batch in train))

batch = next(iter(test))
result = sw.infer(sw.freeze(model), batch["image"], exit=sw.Confidence(0.9))
accuracy = (result.probabilities.argmax(1) == batch["label"]).float().mean().item()
print(f"Accuracy on held-out synthetic volumes: {accuracy:.0%}, steps: {result.steps.tolist()}")
