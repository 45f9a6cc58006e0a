"""`key`: what a member gives its peers, outside the federation, so that they can pin it."""

from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from fedbus.errors import InputError
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.following import Following
from fedbus.trainer.trainer import Trainer
from fedbus_schemas.types import PublicKey


def own_key(out: Path, invite: str | None, url: str | None) -> str:
    """It enrols first, if it has not yet. That takes part in no job."""
    folder = MemberFolder(out)
    if not folder.has_joined:
        trainer = Trainer(
            pd.DataFrame(), folder.state, invitation := folder.invitation(invite, url)
        )
        with Following(trainer, lambda line: None).connected("http"):
            folder.keep(invitation)
    with folder.books() as (_, identity):
        return identity.key


def read_peers(file: Path) -> frozenset[str]:
    """A key at the start of each line. The rest of the line, or a line after #, is a remark."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    words = {number: line.split()[0] for number, line in enumerate(lines, 1) if line.strip()}
    keys = {number: word for number, word in words.items() if not word.startswith("#")}
    try:
        return frozenset(TypeAdapter(dict[int, PublicKey]).validate_python(keys).values())
    except ValidationError as error:
        line = error.errors()[0]["loc"][0]
        raise InputError(
            f"{file}, line {line}, does not begin with a key from `fedbus key`"
        ) from None
