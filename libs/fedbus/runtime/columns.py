"""What parties build their tables from."""

import json
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from sqlalchemy import (
    JSON,
    Dialect,
    Double,
    Text,
    TypeDecorator,
)
from sqlalchemy import Enum as SqlEnum

from fedbus.privacy.cost import Cost


class Document(TypeDecorator[BaseModel]):
    """A column that holds one schema value, as JSON."""

    impl = Text
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: BaseModel | None, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json()

    def process_result_value(self, value: Any, dialect: Dialect) -> BaseModel | None:
        return None if value is None else self.model.model_validate_json(value)


class ConstantDocument(Document):
    """For a long value that many events read and none changes. The last few stay parsed."""

    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> BaseModel | None:
        return None if value is None else _parsed(self.model, value)


@lru_cache(maxsize=8)
def _parsed(model: type[BaseModel], text: str) -> BaseModel:
    return model.model_validate_json(text)


class _CostColumn(TypeDecorator[Cost]):
    """As text, since a database's JSON has no infinity."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Cost | None, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps([value.gaussian, *value.renyi])

    def process_result_value(self, value: Any, dialect: Dialect) -> Cost:
        gaussian, *renyi = json.loads(value)
        return Cost(gaussian, tuple(renyi))


COLUMN_TYPES = {
    float: Double,
    list[str]: JSON,
    dict[str, float]: JSON,
    Cost: _CostColumn,
    Enum: SqlEnum(Enum, native_enum=False, length=32),
}
