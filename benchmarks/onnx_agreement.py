"""How often an exported model answers as `spikewise predict` does.

python -m benchmarks.onnx_agreement study/model.safetensors exported/model.onnx participants.csv
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import spikewise as sw
from spikewise.data.inputs import load_inputs


def main(model: Path, graph: Path, *inputs: Path) -> None:
    predictor, session = sw.load(model), onnxruntime.InferenceSession(graph)
    # A poor registration is outside the graph, so it is left out of the comparison.
    items = [item._replace(doubtful=False) for item in load_inputs(inputs, predictor.preprocessing)]
    table = predictor.answer(items)
    probabilities, best, _, steps, abstain = session.run(None, {"images": np.stack([i.array for i in items])})
    pairs = {
        "prediction": np.array(predictor.classes)[best],
        "steps": steps,
        "status": np.where(abstain, "uncertain", "ok"),
    }
    for column, values in pairs.items():
        counts = pd.Series(values).value_counts().to_dict()
        print(f"{column}: equal on {(table[column] == values).sum()} of {len(table)}; {counts}")
    gaps = np.abs(table[[f"p_{name}" for name in predictor.classes]].to_numpy() - probabilities).max(1)
    print(f"probabilities differ by a median of {np.median(gaps):.1e} and at most {gaps.max():.1e}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
