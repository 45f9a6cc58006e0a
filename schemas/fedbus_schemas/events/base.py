"""What every event declares: its name, its one sender, its topic, and whether it is logged."""

from typing import Any, ClassVar

from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import Digest, JobId, Name, Value

EVENT_TYPES: dict[str, type["Event"]] = {}


class Event(Value):
    type_name: ClassVar[str]
    sender: ClassVar[Role | None]  # None: any service, speaking for itself.
    topic: ClassVar[Topic]
    is_decision: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "type_name" in vars(cls):
            EVENT_TYPES[cls.type_name] = cls

    @property
    def logged(self) -> bool:
        return self.is_decision

    @property
    def checkpointed(self) -> bool:
        """Whether the log signs a checkpoint as soon as it has appended this."""
        return True

    @property
    def topic_name(self) -> str:
        return self.topic

    @property
    def scope(self) -> str:
        """The job that this is about, or nothing for the federation as a whole."""
        return ""

    @property
    def attachments(self) -> tuple[Digest, ...]:
        """Blobs that must reach the topic's readers with the event."""
        return ()


class JobEvent(Event):
    job: JobId

    @property
    def scope(self) -> str:
        return self.job


class Command(Event):
    """An operator's request. It may hold a real name, so only the decision on it is logged."""

    sender = Role.OPERATOR
    topic = Topic.COMMANDS

    by: Name
