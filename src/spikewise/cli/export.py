"""`spikewise export`: a trained model for any program that runs ONNX."""

from importlib.util import find_spec

from spikewise.cli import options
from spikewise.errors import SpikewiseError


def export(model: options.ModelFile, out: options.Out) -> None:
    """Write a model as ONNX, to run without PyTorch or spikewise.

    Writes model.onnx, which stops early and abstains as `predict` does; preprocessing.json, which says what
    it takes and names its classes; and model-card.md. Needs the `onnx` extra.

    Example: spikewise export study/model.safetensors --out exported
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise SpikewiseError(
            'Exporting needs the onnx extra. In the clone of spikewise, run: pip install ".[onnx]"'
        )
    from spikewise.inference.model_file import load_model
    from spikewise.inference.onnx_export import export_model
    from spikewise.progress import note

    note(f"Wrote {', '.join(map(str, export_model(load_model(model), out)))}.")
