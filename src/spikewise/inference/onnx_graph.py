"""A saved model as one ONNX graph, with its exit rule inside.

PyTorch traces two pieces of the reference path for one sample: what comes before the first step, and one
step. They are joined as

    Scan over the batch: start, then Loop over steps until the rule stops it

so a sample that has stopped costs nothing more, and none can affect another.
"""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from onnxscript import ir
from torch import Tensor, nn

from spikewise import __version__
from spikewise.inference.exits import Confidence
from spikewise.inference.model_file import SavedModel
from spikewise.losses import uncertainty
from spikewise.models.network import SpikingNetwork
from spikewise.nn import State, reference_path

INPUT = "images"
OUTPUTS = ("probabilities", "prediction", "uncertainty", "steps", "abstain")
OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that the most runtimes can open the file


class _Piece(nn.Module):
    """A conventional network is taken as one whose encoding is already its only step's logits."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.saved, self.model, self.familiarity = saved, saved.model, saved.familiarity
        self.example = torch.zeros(saved.preprocessing.shape)
        _, state = self.advance(self.encode(self.example)[:1], {})
        self.layouts = {layer: (membrane.shape, membrane.dtype) for layer, membrane in state.items()}

    def encode(self, image: Tensor) -> Tensor:
        return (self.model.encode if isinstance(self.model, SpikingNetwork) else self.model)(image[None])

    def advance(self, encoded: Tensor, state: State) -> tuple[Tensor, State]:
        return self.model.advance(encoded, state) if isinstance(self.model, SpikingNetwork) else (encoded, {})


class _Start(_Piece):
    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The encoding and whether to doubt the image; then the logits' sum and the membranes, at rest."""
        # NaN never fires, so it would pass for a valid answer. A graph cannot raise, so it answers NaN.
        finite = image.sum().isfinite()[None]
        total = torch.where(finite, torch.zeros(1, len(self.saved.classes)), torch.nan)
        doubtful = ~finite if self.familiarity is None else ~finite | self.familiarity(image[None]).any(1)
        rest = (torch.zeros(shape, dtype=dtype) for shape, dtype in self.layouts.values())
        return self.encode(image), doubtful, total, *rest


class _Step(_Piece):
    def forward(
        self,
        encoded: Tensor,
        doubtful: Tensor,
        index: Tensor,
        going: Tensor,
        total: Tensor,
        *membranes: Tensor,
    ) -> tuple[Tensor, ...]:
        """From `index` on, the body of an ONNX Loop. Gives whether to go on, the state, and `OUTPUTS`."""
        state = dict(zip(self.layouts, membranes, strict=True))
        step_logits, state = self.advance(encoded.index_select(0, index[None]), state)
        total = total + step_logits[0]
        steps: Any = index[None] + 1
        logits, calibration = total / steps, self.saved.calibration
        stops = Confidence(self.saved.threshold)(logits, steps)
        abstain = doubtful | calibration.lacks_evidence(logits) | ~logits.sum(1).isfinite()
        answer = calibration.probabilities(logits), logits.argmax(1), uncertainty(logits), steps, abstain
        return going & ~stops[0], total, *state.values(), *(part[0] for part in answer)


@torch.no_grad()
def to_onnx(saved: SavedModel) -> onnx.ModelProto:
    """`images` [batch, C, *space], prepared as for the model, to `OUTPUTS` with a row for each."""
    with reference_path(saved.model):
        start = _Start(saved)
        encoded, doubtful, *carried = start(start.example)
        sample = _trace(start, (start.example,), "start/")
        counters = torch.tensor(0), torch.tensor(True)
        step = _trace(_Step(saved), (encoded, doubtful, *counters, *carried), "step/")
    answers = step.output[-len(OUTPUTS) :]
    _append_loop(sample, step, len(encoded))
    graph = helper.make_graph(
        [helper.make_node("Scan", [INPUT], OUTPUTS, body=sample, num_scan_inputs=1)],
        saved.name,
        [_declare(INPUT, sample.input[0], "batch")],
        [_declare(name, answer, "batch") for name, answer in zip(OUTPUTS, answers, strict=True)],
    )
    return helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="spikewise",
        producer_version=__version__,
    )


def _trace(piece: nn.Module, inputs: tuple[Tensor, ...], prefix: str) -> onnx.GraphProto:
    """The piece's graph, with `prefix` on every name."""
    for name in ("torch.onnx", "onnx_ir"):  # they warn of a missing torchvision and of equal constants
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's, about its own code
        program: Any = torch.onnx.export(piece.eval(), inputs, opset_version=OPSET, verbose=False)
    # The exporter's notes on each node hold stack traces, and with them the user's paths.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    return onnx.compose.add_prefix_graph(program.model_proto.graph, prefix)


def _append_loop(sample: onnx.GraphProto, step: onnx.GraphProto, most_steps: int) -> None:
    """Make `sample` go on to loop over `step`, and give the last step's answer."""
    encoded, doubtful, *carried = (output.name for output in sample.output)
    histories = [f"every/{name}" for name in OUTPUTS]
    answers = [
        _declare(f"last/{name}", answer)
        for name, answer in zip(OUTPUTS, step.output[-len(OUTPUTS) :], strict=True)
    ]
    sample.initializer.extend(
        [
            helper.make_tensor("most_steps", TensorProto.INT64, [], [most_steps]),
            helper.make_tensor("true", TensorProto.BOOL, [], [True]),
            helper.make_tensor("last", TensorProto.INT64, [], [-1]),
        ]
    )
    for constant in (encoded, doubtful):  # the body reads these from the scope around it
        sample.node.append(helper.make_node("Identity", [constant], [step.input.pop(0).name]))
    finals = [f"final/{name}" for name in carried]
    sample.node.append(
        helper.make_node("Loop", ["most_steps", "true", *carried], finals + histories, body=step)
    )
    for history, answer in zip(histories, answers, strict=True):
        sample.node.append(helper.make_node("Gather", [history, "last"], [answer.name]))
    del sample.output[:]
    sample.output.extend(answers)


def _declare(name: str, like: onnx.ValueInfoProto, *leading_axes: str) -> onnx.ValueInfoProto:
    tensor = like.type.tensor_type
    shape = [*leading_axes, *(axis.dim_value for axis in tensor.shape.dim)]
    return helper.make_tensor_value_info(name, tensor.elem_type, shape)
