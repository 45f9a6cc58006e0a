"""The value types that every schema shares."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Value(BaseModel):
    """Immutable, and strict about what it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", description="SHA-256, in hex")]
Pseudonym = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
PublicKey = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{43}=$", description="Ed25519, in base64")]
Signature = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{86}==$")]
JobId = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")]
Name = Annotated[str, Field(min_length=1, max_length=200)]


def _folder_name(name: str) -> str:
    if name in (".", "..") or "/" in name or not name.isprintable():
        raise ValueError("a member's name must be printable, and able to name a folder")
    return name


MemberName = Annotated[Name, AfterValidator(_folder_name)]
Sentence = Annotated[str, Field(max_length=2000)]
# Whole numbers from outside must fit a database column and a float.
Whole = Annotated[int, Field(ge=-(2**53), le=2**53)]
RoundNumber = Annotated[int, Field(ge=0, lt=2**31)]
Epsilon = Annotated[float | None, Field(ge=0, description="null is unbounded")]
