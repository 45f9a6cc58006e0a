from sqlalchemy import JSON, Double, String

from fedbus.runtime.columns import Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus_schemas.events import Drill
from fedbus_schemas.types import Value

metadata = versioned(__file__)


class Streak(Value):
    rounds: int = 0  # In a row, with a sign strong enough for an alert.
    alerted: bool = False


class Waiting(Value):
    drill: Drill
    since: float


queue = Keyed[Waiting]("drills", metadata, Document(Waiting), name=String)
reputations = Keyed[float]("reputations", metadata, Double, member=String)
streaks = Keyed[Streak]("streaks", metadata, Document(Streak), job=String, member=String)
# The screening's memory. It is this service's own, so alerts work under any rule.
memories = Keyed[list[float]]("memories", metadata, JSON, job=String, member=String)
