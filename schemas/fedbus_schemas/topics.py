"""Who takes part, and the topics that they speak on."""

from enum import StrEnum


class Role(StrEnum):
    OPERATOR = "operator"
    MEMBER = "member"
    ADMISSION = "admission"
    SELECTION = "client-selection"
    ACCOUNTANT = "privacy-accountant"
    VERIFICATION = "verification"
    AGGREGATION = "robust-aggregation"
    ATTACK_EVALUATION = "attack-evaluation"
    FAIRNESS = "fairness"
    AUDIT = "audit"
    GATEWAY = "gateway"


class Topic(StrEnum):
    """Each topic keeps its own order, and there is none between topics."""

    COMMANDS = "commands"
    ENROLMENTS = "enrolments"
    MEMBERS = "members"
    PROPOSALS = "proposals"
    ROUNDS = "rounds"
    UPDATES = "updates"  # A family: each member has `updates.<pseudonym>`.
    VERDICTS = "verdicts"
    MODELS = "models"  # No events: the chunks of the blobs that `rounds` names.
    ALERTS = "alerts"
    REJECTIONS = "rejections"
    AUDIT = "audit"

    @classmethod
    def of(cls, name: str) -> "Topic":
        return cls(name.partition(".")[0])

    @property
    def guard(self) -> Role:
        """The one reader that logs invalid records here, so that each is logged once."""
        return _GUARDS.get(self, Role.AUDIT)


_GUARDS = {
    Topic.COMMANDS: Role.ADMISSION,
    Topic.ENROLMENTS: Role.ADMISSION,
    Topic.UPDATES: Role.VERIFICATION,
}
