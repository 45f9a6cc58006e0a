"""What a job published, as the member keeps it, to attack it later."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedbus.errors import InputError
from fedbus.runtime.files import write_whole
from fedbus.tensors import Tensors, to_bytes


@dataclass(frozen=True)
class Published:
    basis: Tensors
    model: Tensors
    weight: float  # The member's own, in the last round.

    def keep(self, state: Path, job: str) -> None:
        tensors = {
            f"{part}/{n}": t for part in ("basis", "model") for n, t in getattr(self, part).items()
        }
        own = {"version": np.ones(1), "weight": np.array([self.weight])}
        write_whole(state / "published" / job, to_bytes(tensors | own))

    @classmethod
    def read(cls, state: Path, job: str) -> "Published":
        if not (path := state / "published" / job).exists():
            raise InputError(f"{state.parent} did not take part in job {job}")
        found = safetensors.numpy.load(path.read_bytes())
        if found["version"][0] != 1:
            raise InputError(
                f"{path} has version {found['version'][0]:g}, so it needs a later fedbus"
            )
        basis, model = (
            {name.removeprefix(part): t for name, t in found.items() if name.startswith(part)}
            for part in ("basis/", "model/")
        )
        return cls(basis, model, float(found["weight"][0]))
