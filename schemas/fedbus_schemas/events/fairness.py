"""What each member gave, and how evenly the members are served."""

from fedbus_schemas.events.oversight import Advice
from fedbus_schemas.topics import Role
from fedbus_schemas.types import Pseudonym, Value


class Worth(Value):
    """A Shapley value, as a fall in the mean loss on the reference rows."""

    value: float
    error: float  # One standard error, and 0 where it is exact.
    total: float  # Over the job so far.


class RoundValued(Advice):
    type_name = "round.valued"
    sender = Role.FAIRNESS

    members: dict[Pseudonym, Worth]
    score: float | None = None  # Of the new model on the reference rows, by the task's measure.
    unavailable: str | None = None  # Why there are none.


class Measures(Value):
    """Each is from 0 to 1, for fair, or else null with its reason in `unavailable`."""

    step: int  # Training rounds so far.
    f_j: float | None = None
    f_g: float | None = None
    f_r: float | None = None
    f_o: float | None = None
    F_T: float | None = None
    unavailable: dict[str, str] = {}


class FairnessMeasured(Advice):
    type_name = "round.fairness"
    sender = Role.FAIRNESS

    measures: Measures
    left_out: tuple[Pseudonym, ...] = ()  # Of f_j and f_r, for a contribution of 0 or less.
