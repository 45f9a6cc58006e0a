"""`fedavg`: each member trains a network, and the changes are averaged. Services need no torch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedbus.data.rows import Rows, feature_count
from fedbus.errors import InputError, require_extra
from fedbus.methods.examiner import Prober
from fedbus.methods.method import Ask, Contribution, Learner, Method, Turn
from fedbus.methods.validation import Shapes, check_tensors, list_rank_shapes
from fedbus.models.predictor import Files, Predictor
from fedbus.networks.devices.discovery import discover_devices
from fedbus.privacy.clipping import clip_vector
from fedbus.tensors import Array, Tensors, flatten, unflatten
from fedbus_schemas.events import Sampling
from fedbus_schemas.plan import Plan

if TYPE_CHECKING:
    from fedbus.networks.training import Training

_ROUNDS = 20
_DEADLINE = 3600
_UNCLIPPED = 1e6
_MOMENTUM = 0.9
_VARIANCE = 0.99
_ADAM_FLOOR = 1e-3
_SERVER_RATES = {"plain": 1.0, "momentum": 1.0, "adam": 0.01}
_STATE = ("parameters", "buffers", "counters")

# Each built-in network's defaults: without noise on each row, and with it.
_RECIPES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "mlp": ({"optimizer": "adam", "learning_rate": 0.003}, {"learning_rate": 0.5}),
    "head": (
        {"rounds": 30, "learning_rate": 0.1},
        {"rounds": 30, "learning_rate": 0.5, "sample_rate": 0.2, "steps": 4},
    ),
    # With one noised step a round, members whose classes differ cannot drift apart.
    "cnn": (
        {},
        {
            "rounds": 120,
            "steps": 1,
            "sample_rate": 0.04,
            "learning_rate": 1.2,
            "server": "momentum",
        },
    ),
    "resnet18": ({"rounds": 50, "learning_rate": 0.03}, {"learning_rate": 0.1}),
    "gin": (
        {"rounds": 30, "optimizer": "adam", "learning_rate": 0.002, "epochs": 2},
        {"rounds": 30, "learning_rate": 0.1, "sample_rate": 0.2, "steps": 4},
    ),
    "custom": ({}, {}),
}
# Each coalition costs a forward pass, which in these is dear.
_THRIFT = {"contributions.rows": 200, "contributions.samples": 8}
_VALUING = {"cnn": _THRIFT, "gin": _THRIFT, "resnet18": _THRIFT | {"contributions.exact": 4}}


class FedAvg(Method):
    sums_rows = False
    fits_locally = False
    released = (
        "the change that training on your rows made to the shared network. Each row's part in it, "
        "or else the whole change, is capped, with noise added."
    )

    @classmethod
    def defaults(cls, plan: Plan) -> dict[str, object]:
        model = _model(plan)
        own = {"model": model, "rounds": _ROUNDS} | _RECIPES[model][plan.privacy.unit == "record"]
        own |= plan.network.model_dump(include={"server"}, exclude_unset=True)
        own["server_rate"] = _SERVER_RATES[str(own.get("server", "plain"))]
        keys = {key if key == "rounds" else f"network.{key}": value for key, value in own.items()}
        keys |= {"deadline": _DEADLINE} | _VALUING.get(model, {})
        if plan.privacy.unit == "participant":  # Each member is one unit, so each has one vote.
            return keys | {"clip": 1.0, "weight_cap": 1e-9}
        return keys | {"clip": _UNCLIPPED}

    @classmethod
    def require_installed(cls) -> None:
        require_extra("torch", "a network", "torch", "opacus")

    @classmethod
    def needs_public_rows(cls, plan: Plan) -> bool:
        """To scale its columns by, or to fix its features."""
        return _model(plan) == "head" or (_model(plan) == "mlp" and not plan.image)

    def given(self, public: Array | None) -> Tensors:
        self.require_installed()
        from fedbus.networks.built_in import first_basis

        if self.plan.network.model == "custom":
            raise InputError('network.model=custom needs `weights = "FILE"` in the plan')
        return first_basis(self.plan, public if self.needs_public_rows(self.plan) else None)

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        plan, model = self.plan, self.plan.network.model
        if model == "auto":
            yield "it does not name its network.model"
        if model in ("head", "cnn", "resnet18") and not plan.image:
            yield f"{model} needs images"
        if plan.network.augment and (model not in ("cnn", "resnet18") or self.schedule.sampling):
            yield "network.augment is for a cnn or a resnet18, without private rows"
        if model == "gin" and not plan.smiles:
            yield "gin needs the plan key `smiles`"
        if model == "custom" and plan.probes:
            yield "no service has a member's own network to probe with; use selection=reputation"
        if self.schedule.sampling and plan.privacy.noise_at != "member":
            yield "noise on each row is added by the member, so privacy.noise_at must be member"

    def sampling(self) -> Sampling | None:
        own = self.plan.network
        by_row = self.plan.privacy.unit == "record"
        return Sampling(rate=own.sample_rate, steps=own.steps) if by_row else None

    def prepare(self, given: Tensors) -> Tensors:
        state = [given.get(name) for name in _STATE]
        if not all(t is not None and t.ndim == 1 and np.isfinite(t).all() for t in state):
            raise InputError("its first weights are missing, or not finite")
        return given

    def drowning(self, basis: Tensors, counts: Sequence[int]) -> str | None:
        plan, values = self.plan, len(basis["parameters"])
        if sampling := self.schedule.sampling:
            # The noise in the mean of every sampled gradient of the job, each of length 1 at most.
            rounds = plan.rounds * min(1, (plan.roster_size or len(counts)) / len(counts))
            each = self.schedule.noise_multiplier / (sampling.rate * sum(counts))
            length = each * math.sqrt(values * len(counts) / (rounds * sampling.steps))
            advice = "raise privacy.epsilon, admit more rows, or use a smaller network"
        else:
            length = self.aggregate_noise(counts) * math.sqrt(values / plan.rounds)
            advice = "use privacy.unit=record, or very many more members"
        if length <= 1:
            return None
        return (
            f"over {values} weights and the whole job, noise of length {length:.3g} remains on a "
            f"signal of at most 1; {advice}"
        )

    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        return {name: basis[name] for name in _STATE}

    def ask(self, model: Tensors) -> Ask:
        # Counters tell how many batches a member had. DP-SGD bounds nothing but the parameters.
        shared = _STATE[: {"record": 1, "participant": 2, "off": 3}[self.plan.privacy.unit]]
        return Ask({n: model[n].shape for n in shared if model[n].size}, self.plan.clip)

    def validate_published(self, basis: Tensors, model: Tensors) -> None:
        """The network itself checks the state's lengths, when it loads them."""
        shapes: Shapes = {name: (basis[name].size,) for name in _STATE}
        scaling: Shapes = {}
        if self.plan.image and self.plan.network.model == "head":
            from fedbus.networks.patches import list_patch_shapes

            scaling = list_patch_shapes(self.plan.image)
        elif self.needs_public_rows(self.plan):
            scaling = list_rank_shapes(feature_count(self.plan))
        check_tensors(basis, shapes | scaling)
        shapes = {name: tensor.shape for name, tensor in self.start(basis, []).items()}
        server_state = dict.fromkeys(("velocity", "variance"), shapes["parameters"])
        check_tensors(model, shapes | server_state, optional=server_state)

    def describe_device(self) -> str:
        return discover_devices().describe()

    def count_gpu_threads(self) -> int:
        self.require_installed()
        from fedbus.networks.devices.slots import count_gpu_slots

        # While some threads train, as many again serialise and hash their updates.
        return 2 * count_gpu_slots()

    def learner(self, basis: Tensors, rows: Rows) -> Learner:
        return self._create_learner(self.training(basis, rows), rows)

    def learners(self, basis: Tensors, rows: Rows) -> Callable[[Array], Learner]:
        training = self.training(basis, rows)
        return lambda part: self._create_learner(training.select_rows(part), rows.take(part))

    def _create_learner(self, training: "Training", rows: Rows) -> Learner:
        def bounded(model: Tensors, turn: Turn) -> Tensors:
            whole = flatten(self.update(training, rows, model, turn))
            return unflatten(clip_vector(whole, self.plan.clip), self.ask(model).shapes)

        return bounded

    def training(self, basis: Tensors, rows: Rows) -> "Training":
        self.require_installed()
        from fedbus.networks.training import Training

        return Training.create(self.plan, basis, rows, self.schedule.noise_multiplier)

    def update(self, training: "Training", rows: Rows, model: Tensors, turn: Turn) -> Tensors:
        return self.change(training, model, turn)

    def change(
        self, training: "Training", model: Tensors, turn: Turn, weights: Array | None = None
    ) -> Tensors:
        after = training.run(
            model,
            step=turn.step,
            n_samples=turn.n_samples,
            noise=turn.noise,
            release=turn.release,
            weights=weights,
        )
        if self.plan.fairness.every and self.plan.privacy.unit == "off":
            turn.kept.update(after)
        return {n: after[n] - model[n] for n in self.ask(model).shapes if n in _STATE}

    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors:
        stepped = self.stepped(model, aggregate)
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in stepped.items()}

    def stepped(self, model: Mapping[str, Any], aggregate: Mapping[str, Any]) -> dict[str, Any]:
        """On arrays or torch tensors. With a first axis by aggregate, it gives as many models."""
        own, changes, kept = self.plan.network, dict(aggregate), {}
        if own.server != "plain":
            mean = _MOMENTUM * model.get("velocity", 0) + (1 - _MOMENTUM) * changes["parameters"]
            kept["velocity"] = mean
            if own.server == "adam":  # Reddi et al. 2021.
                squares = (1 - _VARIANCE) * changes["parameters"] ** 2
                kept["variance"] = _VARIANCE * model.get("variance", 0) + squares
                changes["parameters"] = mean / (kept["variance"] ** 0.5 + _ADAM_FLOOR)
            else:
                changes["parameters"] = mean / (1 - _MOMENTUM)
        changes["parameters"] = own.server_rate * changes["parameters"]
        return {name: model[name] + changes.get(name, 0) for name in _STATE} | kept

    def examiner(self, basis: Tensors, rows: Rows, *, float64: bool = False) -> Prober:
        self.require_installed()
        from fedbus.networks.examining import NetworkExaminer

        return NetworkExaminer(self.plan, basis, rows, self.stepped, float64=float64)

    @property
    def can_examine(self) -> bool:
        return self.plan.network.model != "custom"  # No code travels.

    def prober(self, basis: Tensors, rows: Rows) -> Prober:
        return self.examiner(basis, rows)

    def create_reference_prober(self, basis: Tensors, rows: Rows) -> Prober:
        return self.examiner(basis, rows, float64=True)

    def gradient_size(self, model: Tensors) -> int:
        return len(model["parameters"])

    def local_model(self, basis: Tensors, model: Tensors, own: Contribution) -> Predictor:
        return self.restore({}, basis | model | own.kept)

    def fit(self, rows: Rows, lesson: Tensors, *, alone: bool = False) -> Predictor:
        return self.restore({}, lesson)

    def restore(self, files: Files, lesson: Tensors) -> Predictor:
        require_extra("torch", "a network", "torch")
        from fedbus.networks.examining import NetworkScorer

        return Predictor([NetworkScorer(self.plan, lesson)], files)


def _model(plan: Plan) -> str:
    if plan.network.model != "auto":
        return plan.network.model
    return "cnn" if plan.image else "gin" if plan.smiles else "mlp"
