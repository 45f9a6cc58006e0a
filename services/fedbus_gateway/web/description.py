"""OpenAPI for the bodies that routes read themselves, which FastAPI cannot see."""

from typing import Any

from pydantic import BaseModel


def own_body(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return inlined(parts[node["$ref"].rpartition("/")[2]])
        if isinstance(node, dict):
            return {key: inlined(value) for key, value in node.items()}
        return [*map(inlined, node)] if isinstance(node, list) else node

    return _body("application/json", inlined(schema))


def plain_body(media_type: str) -> dict[str, Any]:
    return _body(media_type, {"type": "string"})


def _body(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}
