"""A study's file: its cases, the plans to compare on each, and its quick form."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from fedbus.errors import InputError, first_problem
from fedbus.planning import flat, read_toml
from fedbus_schemas.types import Name, Value

Keys = dict[str, Any]


class Case(Value):
    """As `simulate` takes them. Files are relative to the data folder."""

    files: tuple[str, ...] = Field(min_length=1)
    test: str | None = None
    public: str | None = None
    reference: str | None = None
    drop: tuple[str, ...] = ()
    split: int | None = None
    by: str | None = None
    attack: str | None = None
    rows: int | None = Field(default=None, ge=1)  # A random sample of each of `files`.
    set: Keys = {}


class Variant(Value):
    set: Keys = {}
    honest_only: bool = False  # An oracle: the case's attackers are never admitted.


class Quick(Value):
    """One seed of these cases, with these fields and plan keys in place of their own."""

    cases: tuple[Name, ...] = ()
    case: Keys = {}
    set: Keys = {}


class Design(Value):
    title: str
    notes: tuple[str, ...] = ()
    seeds: int = Field(default=3, ge=1, le=1000)
    set: Keys = {}
    cases: dict[Name, Case] = Field(min_length=1)
    plans: dict[Name, Variant] = Field(min_length=1)
    quick: Quick = Quick()

    @classmethod
    def read(cls, file: Path, *, quick: bool) -> "Design":
        try:
            design = cls.model_validate(read_toml(file))
            return design._quickened() if quick else design
        except ValidationError as error:
            raise InputError(f"{file}: {first_problem(error)}") from None

    def keys(self, case: str, plan: str) -> Keys:
        return flat(self.set) | flat(self.cases[case].set) | flat(self.plans[plan].set)

    def _quickened(self) -> "Design":
        quick, whole = self.quick, self.model_dump()
        cases = {
            name: case | quick.case | {"set": flat(case["set"]) | flat(quick.set)}
            for name, case in whole["cases"].items()
            if name in quick.cases or not quick.cases
        }
        notes = ["This is the quick form, which shows only that the study runs."]
        return Design.model_validate(whole | {"seeds": 1, "cases": cases, "notes": notes})
