"""What each round adds to the members' records, for the policies to go by."""

from collections.abc import Mapping

from fedbus_client_selection.policies.field import faded, standardised
from fedbus_client_selection.tables import Participant
from fedbus_schemas.events import RoundClosed, RoundOpened, RoundValued

Members = Mapping[str, Participant]
_WORST = -3.0


def note_picks(members: Members, opening: RoundOpened) -> None:
    for member in (members[pseudonym] for pseudonym in opening.roster):
        member.streak = 1 + member.streak * (member.picked_at == opening.step - 1)
        member.picked_at, member.picks = opening.step, member.picks + 1


def note_probe(members: Members, closed: RoundClosed) -> None:
    """One that does not answer its probe must not live on an old one."""
    for pseudonym in closed.outcomes:
        members[pseudonym].projection = _WORST
    for name in ("projection", "loss") if closed.readings else ():
        figures = standardised([getattr(reading, name) for reading in closed.readings.values()])
        for pseudonym, figure in zip(closed.readings, figures.tolist(), strict=True):
            setattr(members[pseudonym], name, figure)


def note_worth(members: Members, valued: RoundValued) -> None:
    figures = standardised([worth.value for worth in valued.members.values()] or [0]).tolist()
    for pseudonym, figure in zip(valued.members, figures, strict=False):
        member = members[pseudonym]
        member.valuations += 1
        member.merit = faded(member.merit, member.valuations, figure)
