"""Writes docs/events.md and docs/asyncapi.json from the schemas. A test keeps them current."""

import inspect
import json
from pathlib import Path

from pydantic.json_schema import models_json_schema

from fedbus.runtime.service import SERVICES, installed
from fedbus_schemas.envelope import Envelope, Message
from fedbus_schemas.events import EVENT_TYPES
from fedbus_schemas.topics import Topic

DOCS = Path(__file__).parents[1] / "docs"
_OUTSIDERS = {
    Topic.ROUNDS: ["members"],
    Topic.MODELS: ["members"],
    Topic.AUDIT: ["members", "auditors"],
}
_INTRODUCTION = """\
# Topics and events

<!-- Written by scripts/reference.py. -->

Every record's value is a signed [envelope](http.md#events), with CloudEvents and W3C trace headers
beside it. [asyncapi.json](asyncapi.json) holds each event's JSON Schema.

A blob crosses Kafka as records of up to 900 KiB, each with the header
`fedbus-chunk: DIGEST INDEX COUNT`. A member's chunks come on its own topic, just before its update.
Published ones are on `models`, and the `rounds` event that names one has the header
`fedbus-blob: DIGEST OFFSET`.
"""


def address(topic):
    return f"{topic}.{{pseudonym}}" if topic is Topic.UPDATES else str(topic)


def events_on(topic):
    return {name: kind for name, kind in EVENT_TYPES.items() if kind.topic is topic}


def markdown():
    lines = [_INTRODUCTION]
    for topic in Topic:
        readers = [role for role in SERVICES if topic in installed(role).topics]
        lines += [
            f"## `{address(topic)}`\n",
            f"Read by {', '.join(readers + _OUTSIDERS.get(topic, []))}.\n",
        ]
        if kinds := events_on(topic):
            lines.append("| Event | Sender | Logged | Fields | Meaning |\n|---|---|---|---|---|")
            for name, kind in kinds.items():
                meaning = " ".join(inspect.cleandoc(kind.__doc__ or "").split())
                cells = [f"`{name}`", kind.sender or "any service", "yes" * kind.is_decision]
                lines.append(f"| {' | '.join([*cells, ', '.join(kind.model_fields), meaning])} |")
            lines.append("")
    return "\n".join(lines)


def asyncapi():
    models = [(model, "validation") for model in (Envelope, Message, *EVENT_TYPES.values())]
    _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
    channels = {
        str(topic): {
            "address": address(topic),
            "parameters": {"pseudonym": {}} if topic is Topic.UPDATES else {},
            "messages": {
                name: {"payload": {"$ref": f"#/components/schemas/{kind.__name__}"}}
                for name, kind in events_on(topic).items()
            },
        }
        for topic in Topic
    }
    about = "Each payload here is the `data` of a Message, which travels in an Envelope."
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "fedbus", "version": "1", "description": about},
        "channels": channels,
        "components": {"schemas": schemas["$defs"]},
    }


def pages():
    return {"events.md": markdown(), "asyncapi.json": json.dumps(asyncapi(), indent=1) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
