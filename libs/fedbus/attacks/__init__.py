"""Cheating members, for simulations: real trainers, whose updates are properly signed."""

import math
from dataclasses import dataclass

from fedbus.attacks import forging, labels
from fedbus.attacks.attacker import Attacker
from fedbus.errors import InputError, choose

ATTACKS: dict[str, type[Attacker]] = {
    "label-flip": labels.LabelFlip,
    "look-alike": labels.LookAlike,
    "liar": labels.Liar,
    "targeted-flip": labels.TargetedFlip,
    "hide": labels.Hide,
    "sign-flip": forging.SignFlip,
    "scale": forging.Scale,
    "noise": forging.Noise,
    "little-is-enough": forging.LittleIsEnough,
    "inner-product": forging.InnerProduct,
    "min-max": forging.MinMax,
    "backdoor": labels.Backdoor,
    "free-ride": forging.FreeRide,
    "inflate": forging.Inflate,
    "sleeper": labels.Sleeper,
}


@dataclass(frozen=True)
class Attack:
    name: str
    count: int
    strength: float

    @classmethod
    def parse(cls, text: str, members: int) -> "Attack":
        """From NAME, NAME:COUNT or NAME:COUNT:STRENGTH."""
        name, count, strength = [*text.split(":", 2), "", ""][:3]
        kind = choose("attack", name, ATTACKS)
        if not (count or "1").isdecimal() or int(count or 1) >= members:
            raise InputError(f"the attack's count must be from 0 to {members - 1}, not {count!r}")
        try:
            value = float(strength) if strength else kind.usual
        except ValueError:
            value = math.nan
        if not 0 <= value <= kind.most:
            raise InputError(f"{name} takes a strength from 0 to {kind.most:g}, not {strength!r}")
        return cls(name, int(count or 1), value)
