"""Checking a run's flat settings, and handing each to the part that it belongs to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from spikewise.data.checks import DEFAULT_FOLDS
from spikewise.data.prepare import ScanSettings
from spikewise.errors import SpikewiseError, did_you_mean
from spikewise.inference.model_file import SavedModel, load_model
from spikewise.models.registry import list_models, setting_names
from spikewise.study.config import Config
from spikewise.study.initial import require_unchanged
from spikewise.study.summary import BASELINES, COVARIATES, LINEAR
from spikewise.training.augment import require_applicable
from spikewise.training.fit import settings_for_data
from spikewise.training.recipe import Recipe, default_recipe

DEFAULT_MODEL = "vt-snn-xnor"
_TYPICAL_IMAGE = (3, 224, 224)
_FROM_DATA = {"num_classes", "in_channels", "spatial_dims", "input_shape"}

Schema = TypeVar("Schema", bound=BaseModel)


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names), Field(min_length=1)]


class Design(BaseModel):
    """What is compared, and how the data are read and split. docs/settings.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    models: Names | None = None
    label: str | None = None
    subject: str | None = None
    positive: str | None = None
    channels: Names | None = None
    image_size: int | None = Field(None, ge=8, le=4096)
    fold_column: str | None = None
    site: str | None = None
    by: Names | None = None
    covariates: Names | None = None
    init: str | None = None
    folds: int = Field(DEFAULT_FOLDS, ge=2, le=1000)
    validation_fraction: float = Field(0.15, ge=0, le=0.5)
    test_fraction: float = Field(0.2, gt=0, le=0.5)
    seed: int = Field(0, ge=0, lt=2**31)
    seeds: int = Field(3, ge=1, le=1000)


@dataclass(frozen=True)
class Plan:
    """One network with every setting decided, and the finished model that it starts from, if any."""

    name: str
    settings: dict[str, Any]
    recipe: Recipe
    initial: SavedModel | None = field(default=None, repr=False)

    @property
    def flat(self) -> dict[str, Any]:
        own = {key: value for key, value in self.settings.items() if key not in _FROM_DATA}
        return own | self.recipe.model_dump()


class Settings:
    """A checked Config. Defaults that depend on the data wait for `plan`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.design = _validate(Design, config.values)
        self.scans = _validate(ScanSettings, config.values)
        self.initial = load_model(Path(self.design.init)) if self.design.init else None
        default = self.initial.name if self.initial else DEFAULT_MODEL
        self.models = tuple(dict.fromkeys(self.design.models or [default]))
        for name in (*self.models, *config.per_model):
            _require_known("model", name, [*list_models(), *BASELINES])
        self.networks = tuple(name for name in self.models if name not in BASELINES)
        if COVARIATES in self.models and not self.design.covariates:
            raise SpikewiseError(
                f"The {COVARIATES} model needs columns. Name them, as in --covariates age,sex."
            )
        if self.initial:
            self._adopt(self.initial)

        shared = {*Design.model_fields, *ScanSettings.model_fields, *Recipe.model_fields}
        _check_keys(config.values, shared, self.networks)
        for name in self.networks:
            _check_keys(config.per_model.get(name, {}), Recipe.model_fields, [name])
            _validate(Recipe, self._given(name))
            self._check_values(name)

    @property
    def baselines(self) -> tuple[str, ...]:
        """Those that a study runs beside its networks, in the order of `models` where that names them."""
        wanted = (*self.models, LINEAR, *([COVARIATES] if self.design.covariates else []))
        return tuple(name for name in dict.fromkeys(wanted) if name in BASELINES)

    @property
    def only_network(self) -> str:
        if len(self.networks) != 1:
            raise SpikewiseError(
                f"This command trains one network, but the settings name {', '.join(self.models)}. "
                f"Choose one with --model, such as --model {(*self.networks, DEFAULT_MODEL)[0]}."
            )
        return self.networks[0]

    def plan(self, name: str, shape: tuple[int, ...], count: int, classes: int) -> Plan:
        given = self._given(name)
        epochs = _validate(Recipe, given).epochs if "epochs" in given else None
        recipe = _validate(Recipe, default_recipe(name, shape, count, classes, epochs).model_dump() | given)
        require_applicable(recipe, len(shape) - 1)
        settings = settings_for_data(name, self._model_settings(name), shape, classes)
        return Plan(name, settings, recipe, self._initial_for(name))

    def resolved(self, plans: Sequence[Plan], models: Sequence[str]) -> Config:
        """The Config that repeats `plans`: all that was given, and each default that they agree on."""
        values = self.design.model_dump() | self.scans.model_dump() | {"models": list(models)}
        values |= {key: value for key, value in self.config.values.items() if key not in values}
        per_model = {}
        for name in dict.fromkeys(plan.name for plan in plans):
            first, *others = (plan.flat for plan in plans if plan.name == name)
            per_model[name] = {
                key: value
                for key, value in first.items()
                if key not in values or key in self.config.per_model.get(name, {})
                if all(other[key] == value for other in others)
            }
            # Given pools switch off the choice of the cell, which differs between swept voxel sizes.
            cell_varies = any(other.get("cell") != first.get("cell") for other in others)
            if cell_varies and "pools" not in self._given(name):
                per_model[name].pop("pools", None)
        return Config(values, per_model)

    def _adopt(self, initial: SavedModel) -> None:
        """Take the model's preprocessing, and refuse settings that would change it or the architecture."""
        self.scans, file = initial.preprocessing.scans, self.design.init
        given = self._given(initial.name) | {"model": (*self.networks, *self.models)[0]}
        fixed = initial.settings | self.scans.model_dump()
        fixed |= {"model": initial.name, "image_size": initial.preprocessing.shape[-1]}
        require_unchanged(given, fixed, file)

    def _initial_for(self, name: str) -> SavedModel | None:
        return self.initial if self.initial and self.initial.name == name else None

    def _check_values(self, name: str) -> None:
        """Refuse values that suit neither volumes nor images, whose defaults differ."""
        if self._initial_for(name):
            return
        errors = []
        for shape in ((1, *self.scans.shape), _TYPICAL_IMAGE):
            try:
                settings_for_data(name, self._model_settings(name), shape, 2)
                return
            except SpikewiseError as error:
                errors.append(error)
        raise errors[0]

    def _model_settings(self, name: str) -> dict[str, Any]:
        if initial := self._initial_for(name):
            return initial.settings
        own = {key: value for key, value in self._given(name).items() if key in setting_names(name)}
        if own.get("alpha") == "dot":
            del own["alpha"]
            own["attention"] = "dot"
        elif "alpha" in self.config.values and "alpha" in own and len(self.networks) == 1:
            # Alone, a model that would ignore alpha cannot be meant; among others, it is their baseline.
            own["attention"] = self.config.values.get("attention", "xnor")
        return own

    def _given(self, name: str) -> dict[str, Any]:
        return self.config.values | self.config.per_model.get(name, {})


def _check_keys(keys: Iterable[str], shared: Collection[str], networks: Sequence[str]) -> None:
    known = {*shared, *(key for name in networks for key in setting_names(name))}
    for key in keys:
        if key in _FROM_DATA:
            raise SpikewiseError(f"The data decide {key}, so it cannot be set. Remove it from the settings.")
        if key not in known and (owners := [name for name in list_models() if key in setting_names(name)]):
            raise SpikewiseError(
                f"No model of this run has the setting {key}; it belongs to {', '.join(owners)}. "
                "Remove it, or choose one of those."
            )
        _require_known("setting", key, known - _FROM_DATA)


def _require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = did_you_mean(name.lower(), known) or f" Choose from {', '.join(sorted(known))}."
        raise SpikewiseError(f"There is no {kind} called {name}.{hint}")


def _validate(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    """Build `schema` from those of `values` that are its fields."""
    try:
        return schema(**{key: value for key, value in values.items() if key in schema.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:1])) or "a setting"
        raise SpikewiseError(f"{key} cannot be {first['input']!r}. {first['msg']}.") from None
