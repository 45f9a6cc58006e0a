"""A plan from its three sources: flags first, then the plan's file, then the environment."""

import json
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from fedbus.errors import InputError, choose, first_problem
from fedbus.runtime.settings import FromEnvironment
from fedbus.secure.plans import MAX_SECURE_ROSTER
from fedbus_schemas.events import Limits
from fedbus_schemas.plan import (
    MAX_PLAN_BYTES,
    MAX_ROSTER,
    Contributions,
    Elm,
    Fairness,
    Network,
    Plan,
    Privacy,
    Secure,
)
from fedbus_schemas.types import Value

_SECTIONS: dict[str, type[Value]] = {
    "privacy": Privacy,
    "network": Network,
    "elm": Elm,
    "secure": Secure,
    "contributions": Contributions,
    "fairness": Fairness,
}
_FIELDS = {name: field for name, field in Plan.model_fields.items() if name not in _SECTIONS} | {
    f"{section}.{name}": field
    for section, kind in _SECTIONS.items()
    for name, field in kind.model_fields.items()
}
_LISTS = ("positive", "negative", "classes", "bounds", "image", "columns", "fairness.attributes")
_FILES = ("public", "reference", "weights")
_NOISE_SIZES = ("privacy.epsilon", "privacy.round_epsilon", "privacy.noise_multiplier")


class Environment(FromEnvironment):
    min_participants: int | None = Field(default=None, ge=1)
    dp_epsilon: float | None = Field(default=None, gt=0)
    dp_delta: float | None = Field(default=None, gt=0)
    dp_max_epsilon: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    noise_multiplier: float = Field(default=0, ge=0)
    admission_required: bool = True
    max_participant_weight_fraction: float | None = Field(default=None, gt=0, le=1)
    max_n_samples_growth_factor: float | None = Field(default=None, gt=1, allow_inf_nan=False)
    use_krum: bool | None = None
    clip: float | None = Field(default=None, gt=0, alias="GRADIENT_CLIP_THRESHOLD")
    min_cosine: float | None = Field(default=None, ge=-1, le=1, alias="GRADIENT_OUTLIER_THRESHOLD")

    @field_validator("admission_required")
    @classmethod
    def _always(cls, required: bool) -> bool:
        if not required:
            raise ValueError("admission cannot be switched off")
        return required

    def plan_keys(self) -> dict[str, Any]:
        return _given(
            {
                "quorum": self.min_participants,
                "weight_cap": self.max_participant_weight_fraction,
                "rule": {None: None, True: "multi-krum", False: "mean"}[self.use_krum],
                "clip": self.clip,
                "min_cosine": self.min_cosine,
                "privacy.delta": self.dp_delta,
                "privacy.noise_multiplier": self.noise_multiplier or None,
                "privacy.round_epsilon": None if self.noise_multiplier else self.dp_epsilon,
            }
        )

    def limits(self, **fixed: object) -> Limits:
        own = {
            "max_epsilon": self.dp_max_epsilon,
            "growth_factor": self.max_n_samples_growth_factor,
            "delta": self.dp_delta,
        }
        return Limits.model_validate(_given(own) | fixed)


def make_plan(
    file: str | PathLike[str] | None,
    settings: Mapping[str, object],
    quorum: int | None = None,
    *,
    label: str | None = None,
) -> Plan:
    """`quorum` is the server's, which the environment and the plan both override."""
    keys = _given({"quorum": quorum}) | Environment.read().plan_keys()
    written = {k: v for k, v in read_toml(Path(file)).items() if k not in _FILES} if file else {}
    for layer in (flat(written), flat(settings) | _given({"label": label or None})):
        if any(size in layer for size in _NOISE_SIZES):  # It replaces the lower layer's way.
            keys = {key: value for key, value in keys.items() if key not in _NOISE_SIZES}
        keys |= {key: _typed(key, value) for key, value in layer.items()}

    return _from_flat(keys)


def with_defaults(plan: Plan, defaults: Mapping[str, object]) -> Plan:
    """These stand wherever none of the plan's three sources has spoken."""
    return _from_flat({**defaults, **flat(plan.model_dump(exclude_unset=True))})


def overridden(plan: Plan, keys: Mapping[str, object]) -> Plan:
    return _from_flat({**flat(plan.model_dump(exclude_unset=True)), **keys})


def check_roster_size(plan: Plan, member_count: int) -> str | None:
    """Why that many members are too many for the plan, if they are."""
    size = min(member_count, plan.roster_size or member_count)
    limit = MAX_SECURE_ROSTER if plan.secure_aggregation else MAX_ROSTER
    if size <= limit:
        return None
    kind = "under secure aggregation a roster" if plan.secure_aggregation else "a roster"
    return f"{kind} holds at most {limit}, not {size}; set selection and roster_size"


def files_named(file: Path) -> dict[str, Path]:
    """The plan's `public`, `reference` and `weights` files, which are relative to it."""
    return {key: file.parent / str(name) for key, name in read_toml(file).items() if key in _FILES}


def revised(plan: Plan, **changes: object) -> Plan:
    try:
        return Plan.model_validate(plan.model_dump(exclude_unset=True) | changes)
    except ValidationError as error:
        raise InputError(f"plan key {first_problem(error)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MAX_PLAN_BYTES:
        raise InputError(f"{path} is longer than {MAX_PLAN_BYTES} bytes")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def flat(keys: Mapping[str, Any]) -> dict[str, Any]:
    """With dotted keys in place of sections."""
    found: dict[str, Any] = {}
    for key, value in keys.items():
        if key in _SECTIONS and isinstance(value, Mapping):
            found |= {f"{key}.{name}": own for name, own in value.items()}
        else:
            found[key] = value
    return found


def _from_flat(keys: Mapping[str, Any]) -> Plan:
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        section, dot, name = key.rpartition(".")
        (nested.setdefault(section, {}) if dot else nested)[name] = value
    return revised(Plan(), **nested)


def _typed(key: str, value: object) -> object:
    """The plan converts text to numbers itself. A list may be one value, or a JSON array."""
    choose("plan key", key, _FIELDS)
    if key not in _LISTS or value is None:
        return value
    if isinstance(value, str) and value.startswith("["):
        try:
            value = json.loads(value)
        except ValueError:
            raise InputError(f'plan key {key}: write a list as ["a", "b"]') from None
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int | float) else item for item in values]


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
