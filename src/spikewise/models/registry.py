"""The models by name."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from torch import nn

from spikewise.errors import SpikewiseError, did_you_mean
from spikewise.models.ann import SfcnSettings, build_sfcn
from spikewise.models.membrane import SwinSettings, build_spike_driven, build_swin
from spikewise.models.resnet import ResNetSettings, SewSettings, build_resnet, build_sew_resnet
from spikewise.models.settings import Settings
from spikewise.models.transformer import STEM_STAGES, StemSettings, TransformerSettings, build_transformer
from spikewise.ops.pool.reference import pooled_space

Defaults = dict[str, Any]
CIFAR: Defaults = {"width": 384, "depth": 4, "heads": 12, "pools": ("none", "none", "max", "max")}
MOST_CELLS = 24 * 28 * 24  # a whole brain in cells of 8 mm
MOST_TOKENS = {2: 36, 3: 128}
FEWEST_STAGES = {2: 3, 3: STEM_STAGES}


@dataclass(frozen=True)
class Preset:
    settings: type[Settings]
    build: Callable[[Any], nn.Module]
    defaults: Callable[[Settings], Defaults] = lambda data: {}
    """Settings that differ from the family's own, given the kind of data."""
    spatial_dims: int = 3
    num_classes: int = 2


def size_to_data(data: Settings) -> Defaults:
    """Count spikes until few tokens remain, and read each token through its own weights.

    A max pool saturates and a mean over tokens forgets where a feature lies; both cost accuracy.
    """
    shared = {"depth": 2, "norm_gain": 2.0}
    if data.input_shape is None:
        return shared | {"pools": ("count",) * STEM_STAGES}
    space, cell, pools = pooled_space(data.input_shape), 2, ["count"]
    while math.prod(space) > MOST_CELLS and cell < 16:
        space, cell = pooled_space(space), 2 * cell
    while math.prod(space) > MOST_TOKENS[data.spatial_dims]:
        space = pooled_space(space)
        pools.append("count")
    pools += ["none"] * (FEWEST_STAGES[data.spatial_dims] - len(pools))
    return shared | {"pools": tuple(pools), "cell": cell, "readout": "positional"}


def transformer(defaults: Defaults, spatial_dims: int = 2, num_classes: int = 1000) -> Preset:
    return Preset(TransformerSettings, build_transformer, lambda data: defaults, spatial_dims, num_classes)


def swin(width: int) -> Preset:
    return Preset(SwinSettings, build_swin, lambda data: {"width": width, "depth": 6}, 2, 1000)


PRESETS = {
    "vt-snn": transformer({"attention": "dot", "attention_threshold": 1.0}, 3, 2),
    "vt-snn-xnor": Preset(TransformerSettings, build_transformer, size_to_data),
    "xnor-vit-4-384": transformer(CIFAR | {"qkv_bias": True}, num_classes=10),
    "xnor-vit-8-384": transformer({"width": 384}),
    "xnor-vit-8-512": transformer({"width": 512}),
    "xnor-swin-384": swin(384),
    "xnor-swin-512": swin(512),
    "spikformer": Preset(
        TransformerSettings,
        build_transformer,
        lambda data: {"attention": "dot", "qkv_bias": True} | (CIFAR if data.spatial_dims == 2 else {}),
    ),
    "spike-driven-transformer": Preset(
        StemSettings,
        build_spike_driven,
        lambda data: CIFAR | {"width": 512, "depth": 2, "heads": 8} if data.spatial_dims == 2 else {},
    ),
    "sew-resnet": Preset(SewSettings, build_sew_resnet),
    "resnet": Preset(ResNetSettings, build_resnet),
    "sfcn": Preset(SfcnSettings, build_sfcn),
}


def list_models() -> list[str]:
    return list(PRESETS)


def setting_names(name: str) -> list[str]:
    _require_known(name, PRESETS, "There is no model")
    return [field.name for field in fields(PRESETS[name].settings)]


def resolve_settings(name: str, **given: Any) -> Settings:
    """The model's full settings: those given, and its defaults for that kind of data."""
    names = setting_names(name)
    for key in given:
        _require_known(key, names, f"{name} has no setting")
    given = {key: tuple(value) if isinstance(value, list | tuple) else value for key, value in given.items()}
    preset, shape = PRESETS[name], given.get("input_shape")
    dims = given.get("spatial_dims", len(shape) if isinstance(shape, tuple) else preset.spatial_dims)
    data = Settings(given.get("num_classes", preset.num_classes), dims, 3 if dims == 2 else 1, shape)
    defaults = preset.defaults(data)
    if "pools" in given:  # a stem of one's own is taken as it is
        defaults = {key: value for key, value in defaults.items() if key != "cell"}
    return preset.settings(**(vars(data) | defaults | given))


def create_model(name: str, **settings: Any) -> nn.Module:
    """Build a model from `list_models()`. Any field of its settings is a keyword."""
    resolved = resolve_settings(name, **settings)
    return PRESETS[name].build(resolved)


def _require_known(word: str, known: Iterable[str], complaint: str) -> None:
    if word not in known:
        nearest = did_you_mean(word, known)
        raise SpikewiseError(f"{complaint} {word!r}.{nearest} Choose from: {', '.join(known)}.")
