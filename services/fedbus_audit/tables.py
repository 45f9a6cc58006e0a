from sqlalchemy import JSON, BigInteger, String

from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed

metadata = versioned(__file__)

# The tree's size and peaks. The entries themselves are on the audit topic.
head = Keyed[tuple[int, list[str]]]("head", metadata, JSON, log=String)
# How many of each stream's decisions are logged.
streams = Keyed[int]("streams", metadata, BigInteger, name=String)
