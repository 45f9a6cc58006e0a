"""What `qfedavg` and `fedminmax` share: each update also tells the shared model's loss."""

from abc import abstractmethod
from collections.abc import Iterator

from fedbus.methods.fedavg import FedAvg
from fedbus.methods.method import Ask, Turn
from fedbus.tensors import Array, Tensors


class Reweighting(FedAvg):
    tells_beside = True
    released = f"{FedAvg.released} With it goes the shared network's mean loss, capped and noised."

    @abstractmethod
    def beside(self) -> dict[str, tuple[int, ...]]:
        """The shapes of what goes with the change."""

    def ask(self, model: Tensors) -> Ask:
        return Ask(super().ask(model).shapes | self.beside(), self.plan.clip)

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.plan.privacy.unit == "participant":
            yield f"{self.plan.method} tells of one member; use privacy.unit=record"
        if self.plan.compression in ("top-k", "int8"):
            yield f"{self.plan.compression} would spoil {self.plan.method}'s losses; use float16"

    def mean_of(self, sums: Array, sensitivity: float, turn: Turn) -> Array:
        """Call it once a round, since that is what was charged."""
        sigma = sensitivity * self.schedule.measure_noise("beside")
        return turn.noise.add(sums, sigma, release=f"{turn.release}/beside") / turn.n_samples
