"""Fast spiking transformers, from raw brain MRI to a cross-validated report."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that the command starts without torch and models need no imaging package.
_HOMES = {
    "Confidence": "inference.exits",
    "FixedSteps": "inference.exits",
    "Predictor": "inference.predictor",
    "SpikewiseError": "errors",
    "SpikingClassifier": "estimator",
    "create_model": "models.registry",
    "freeze": "inference.freezing",
    "infer": "inference.loop",
    "list_models": "models.registry",
    "load": "inference.predictor",
    "read_scan": "data.scans",
}
_MODULES = ("functional", "losses", "nn", "probes", "theory")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
