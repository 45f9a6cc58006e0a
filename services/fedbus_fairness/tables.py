from sqlalchemy import Double, String

from fedbus.runtime.columns import Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus_schemas.events import RoundOpened

metadata = versioned(__file__)

openings = Keyed[RoundOpened]("openings", metadata, Document(RoundOpened), job=String)  # The last.
totals = Keyed[float]("totals", metadata, Double, job=String, member=String)
