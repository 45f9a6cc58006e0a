from sqlalchemy import JSON, Integer, String

from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed

metadata = versioned(__file__)

# The number of each job's open round. A job has at most one.
open_rounds = Keyed[int]("open_rounds", metadata, Integer, job=String)
# The digest of what each job's rule remembers.
memories = Keyed[str]("memories", metadata, String, job=String)
# The blobs that each job needs to go on, and that are therefore never cleared.
latest = Keyed[list[str | None]]("latest", metadata, JSON, job=String)
