"""What all spiking models share: encode the image once, then advance any number of steps."""

from itertools import islice

from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.models.settings import Settings, SpikingSettings
from spikewise.nn import Chain, State
from spikewise.ops.pool.reference import pool


def check_images(images: Tensor, settings: Settings, leading_axes: int = 1) -> None:
    space = ", ".join(("depth", "height", "width")[-settings.spatial_dims :])
    shaped = images.ndim == leading_axes + 1 + settings.spatial_dims
    if not shaped or images.shape[leading_axes] != settings.in_channels or not images.numel():
        raise SpikewiseError(
            f"The images have shape {list(images.shape)}, but the model takes "
            f"[batch, {settings.in_channels}, {space}]. "
            "Reshape them, or create the model with other spatial_dims or in_channels."
        )


class SpikingNetwork(nn.Module):
    """A stem whose first layer is a `Leaf`, then blocks and a head.

    An `early_head` reads the first stage, and adds its logits to the head's. Before either reads that
    stage's counts, they are summed in cells of 2 as many times as `halvings` says.
    """

    def __init__(
        self,
        settings: SpikingSettings,
        stem: Chain,
        blocks: Chain,
        head: Chain,
        early_head: Chain | None = None,
        halvings: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.steps, self.halvings = settings, settings.steps, halvings
        self.stem, self.blocks, self.head, self.early_head = stem, blocks, head, early_head

    def forward(self, images: Tensor) -> Tensor:
        """[B, C, *space], or frames [T, B, C, *space] -> each step's logits [T, B, classes]."""
        return self._respond(self.encode(images), None)

    def encode(self, images: Tensor) -> Tensor:
        """The first stage's output at every step, [T, B, ...]. A still image is convolved only once."""
        moving = images.ndim == self.settings.spatial_dims + 3
        check_images(images, self.settings, leading_axes=1 + moving)
        frames = (images if moving else images[None]).movedim(2, -1)
        encoded = self.stem[0](frames, None, len(frames) if moving else self.steps)
        for _ in range(self.halvings):
            encoded = pool(encoded, "count")
        return encoded

    def advance(self, encoded: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Run a slice of the steps that `encode` gave. Returns their logits and the new state."""
        state = dict(state or {})
        return self._respond(encoded, state), state

    def _respond(self, encoded: Tensor, state: State | None) -> Tensor:
        activations = encoded
        for layer in islice(self.stem, 1, None):
            activations = layer(activations, state)
        logits = self.head(self.blocks(activations, state), state)
        return logits if self.early_head is None else logits + self.early_head(encoded, state)
