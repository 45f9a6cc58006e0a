"""Who is who, as a note that the operator signs for an auditor."""

from base64 import b64decode
from collections.abc import Mapping

from fedbus.errors import CheckFailed
from fedbus.merkle.notes import NoteKey, open_note, sign_note
from fedbus.runtime.keys import PrivateKey
from fedbus_schemas.events import Charter
from fedbus_schemas.topics import Role

_TITLE = "fedbus pseudonyms v1"


def sign_pseudonyms(names: Mapping[str, str], charter: Charter, key: PrivateKey) -> str:
    lines = [_TITLE, charter.name, *(f"{pseudonym} {name}" for pseudonym, name in names.items())]
    return sign_note("".join(f"{line}\n" for line in lines), Role.OPERATOR, key)


def read_pseudonyms(note: str, charter: Charter) -> dict[str, str]:
    try:
        text = open_note(note, NoteKey(Role.OPERATOR, b64decode(charter.keys[Role.OPERATOR])))
        title, federation, *lines = text.split("\n")[:-1]
        if (title, federation) != (_TITLE, charter.name):
            raise ValueError("it is not of this federation")
    except ValueError as problem:
        raise CheckFailed(f"the list of pseudonyms is not valid, as {problem}") from None
    return {line[:64]: line[65:] for line in lines}
