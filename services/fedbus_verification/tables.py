from sqlalchemy import Integer, String

from fedbus.runtime.columns import Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus_schemas.events import History

metadata = versioned(__file__)

# Kept for each admission, so that admitting a member again starts it afresh.
histories = Keyed[History](
    "histories", metadata, Document(History), member=String, admission=Integer, features=String
)
