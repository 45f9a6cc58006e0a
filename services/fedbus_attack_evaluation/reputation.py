"""From each round's signs to a reputation, and to the few alerts worth an operator's time."""

from collections.abc import Iterable, Mapping

from fedbus_schemas.events import Finding

ROUNDS_TO_ALERT = 3
_FADING = 0.9
# The rule drops at 1, since a wrong drop costs one round's update. A wrong alert costs trust.
_ALERT_AT = {"twin": 1, "far": 2.5, "opposes": 1.3, "hides": 2.5, "reference": 2.5, "together": 1.3}
# What no honest trainer sends, or sends only under a ceiling that needs raising.
_TELLING = {"ceiling", "growth", "shape", "finiteness", "norm"}


def gravest(signs: Mapping[str, float]) -> str | None:
    """The first sign that is strong enough for an alert, in the order of how much each proves."""
    return next((sign for sign, limit in _ALERT_AT.items() if signs[sign] > limit), None)


def telling(findings: Iterable[Finding]) -> str | None:
    return next((finding.reason for finding in findings if finding.check in _TELLING), None)


def revised(reputation: float, *, suspect: bool) -> float:
    """About the share of its last ten rounds, in any job, in which it was not suspect."""
    return _FADING * reputation + (1 - _FADING) * (not suspect)
