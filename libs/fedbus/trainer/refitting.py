"""`refit`: a new model from today's rows and what an earlier job published, at no charge."""

from itertools import count
from os import PathLike
from pathlib import Path

from fedbus.errors import InputError
from fedbus.fitting.detector import load
from fedbus.methods import method_for
from fedbus.privacy.gaussian import bounded
from fedbus.runtime.blobs import digest_of_file
from fedbus.runtime.files import exclusive
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.holdings import Holdings
from fedbus.trainer.policy import Policy
from fedbus.trainer.reading import read_member_table
from fedbus.trainer.saving import Saved, Source, save
from fedbus.trainer.tables import ledger


def refit(
    data: str | PathLike[str],
    out: str | PathLike[str] = "member",
    *,
    model: str | PathLike[str] | None = None,
    label: str | None = None,
) -> Saved:
    """Runs `fedbus refit`. `model` is the latest in `out`, unless one is given."""
    folder = MemberFolder(Path(out))
    if (last := model or folder.latest()) is None:
        raise InputError(f"{out} holds no model yet; give --model, or the --out you joined with")
    earlier, holdings = load(last), Holdings(read_member_table(data, folder.state), label)
    digest, spent = digest_of_file(Path(data)), earlier.origin.epsilon
    if folder.has_joined:
        with folder.books() as (sql, identity):
            holdings.key = identity.id_key
            spent = bounded(ledger(sql).most().epsilon(Policy.delta))
    if not method_for(earlier.origin.plan).fits_locally:
        raise InputError(f"{last} is the shared network itself, so it has no own part to fit again")
    # Before the lock, so that a bad file leaves nothing behind.
    holdings.log_doubts(earlier.origin.job, earlier.origin.plan)
    member = folder.invitation().name if folder.has_joined else None
    with exclusive(folder.state / "fitted", "refit"):
        names = (f"{earlier.origin.job}.refit-{number}" for number in count(1))
        name = next(name for name in names if not (folder.models / name).exists())
        source = Source(holdings, digest)
        return save(folder, name, member, source, earlier.origin, earlier.lesson, spent, None)
