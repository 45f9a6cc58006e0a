"""What a method must say. It never draws noise, signs or stores: `rounds` does that for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from fedbus.data.rows import Rows, feature_count
from fedbus.data.tasks import lacks_negative
from fedbus.errors import InputError
from fedbus.methods.examiner import Examiner, Prober
from fedbus.models.predictor import Files, Predictor
from fedbus.networks.devices.discovery import describe_fallback
from fedbus.privacy.noise import NoiseSource
from fedbus.privacy.schedule import schedule
from fedbus.rules.ballot import Harm
from fedbus.rules.weights import capped_weights
from fedbus.secure.plans import hidden_checks, sharers
from fedbus.tensors import Array, Tensors
from fedbus_schemas.events import Sampling
from fedbus_schemas.plan import MAX_PUBLIC_ROWS, MIN_PUBLIC_ROWS, Plan


@dataclass(frozen=True)
class Turn:
    """One member's part in one round."""

    step: int = 0
    n_samples: int = 1  # As released, never the true count.
    noise: NoiseSource = field(default_factory=NoiseSource)
    release: str = ""
    kept: Tensors = field(default_factory=dict)  # Whatever is left here stays for the next round.


# From the current model to a member's clipped statistic.
Learner = Callable[[Tensors, Turn], Tensors]


@dataclass(frozen=True)
class Ask:
    shapes: dict[str, tuple[int, ...]]
    clip: float


@dataclass(frozen=True)
class Contribution:
    """What a member put into a job's last round: these rows, each at this weight."""

    rows: Callable[[], Rows]
    weight: float
    kept: Tensors = field(default_factory=dict)


class Method(ABC):
    # True: the statistic is a sum of rows, each clipped, and one row moves it by the clip.
    # False: it is clipped as a whole, and one row can move it by twice the clip.
    sums_rows: ClassVar[bool]
    released: ClassVar[str] = "a clipped statistic of your rows, with noise."  # For counsel.
    # Whether each member fits a model of its own, which can be set against training alone.
    fits_locally: ClassVar[bool] = True
    personal: ClassVar[bool] = False  # Whether, if not, each member's lesson still differs.
    tells_beside: ClassVar[bool] = False  # Whether its learner noises a figure of its own, too.
    widest: ClassVar[float] = 100.0  # A secure sum without noise cuts each value to this.

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sensitivity = 1 if self.sums_rows else 2  # In clips.
        self.schedule = schedule(
            plan,
            sensitivity=self.sensitivity,
            sampling=self.sampling(),
            beside=self.tells_beside,
        )

    @classmethod
    def require_installed(cls) -> None:
        """Raises InputError if an extra is missing that training or examining needs."""
        return

    # The operator's side.

    @classmethod
    def defaults(cls, plan: Plan) -> dict[str, object]:
        """For the keys that the plan leaves out, where this method wants others than the usual."""
        return {}

    @classmethod
    def needs_public_rows(cls, plan: Plan) -> bool:
        return True

    def given(self, public: Array | None) -> Tensors:
        """What the operator hands in with the plan."""
        assert public is not None
        return {"public": public.astype(float)}

    # The services' side.

    def faults(self) -> Iterator[str]:
        """Why the plan cannot run, or cannot keep its promise. Members ask this too."""
        if self.plan.task == "multiclass" and not self.plan.classes:
            yield "task=multiclass needs its classes"
        plan = self.plan
        if lacks_negative(plan):
            yield 'it has `positive`, so `negative` must name the labels that mean no, or be "*"'
        if plan.probes and type(self).prober is Method.prober:
            yield f"{plan.method} has no gradient to probe; use selection=reputation"
        if plan.fairness.every and not self.can_examine:
            yield "its shared model cannot be evaluated, so fairness.every must be 0"
        if plan.privacy.unit == "participant" and (plan.probes or plan.fairness.every):
            yield "probes and evaluations tell of one member, which privacy.unit=participant hides"
        if plan.secure_aggregation:
            yield from hidden_checks(plan, sums_rows=self.sums_rows)
        if any("=" not in attribute for attribute in plan.fairness.attributes):
            yield "each of fairness.attributes must be COLUMN=VALUE"

    def sampling(self) -> Sampling | None:
        """If set, the learner noises each of its steps, and nothing is added after."""
        return None

    @abstractmethod
    def prepare(self, given: Tensors) -> Tensors:
        """The basis: whatever everyone needs before the first round. It is published once."""

    @abstractmethod
    def drowning(self, basis: Tensors, counts: Sequence[int]) -> str | None:
        """Why the noise would drown the signal of members this large, if it would."""

    @abstractmethod
    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        """The first model, given the members' released row counts."""

    @abstractmethod
    def ask(self, model: Tensors) -> Ask: ...

    @abstractmethod
    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors: ...

    def harms(
        self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int, reference: Rows | None
    ) -> dict[Harm, Tensors]:
        """For each harm, the change to this aggregate that would do most of it.

        `hides` lowers the scores of flagged rows, `opposes` makes the model less sure of all that
        it has learned, and `reference` raises the loss on those rows. `flags` raises the total of
        the scores, which is no harm but speaks against `hides`.
        """
        raise NotImplementedError

    @classmethod
    def knows_harms(cls) -> bool:
        """If not, rules and alerts see only how far apart the updates are."""
        return cls.harms is not Method.harms

    # The shared model on some rows: for contributions, evaluations and probes.

    def examiner(self, basis: Tensors, rows: Rows) -> Examiner:
        raise NotImplementedError

    @property
    def can_examine(self) -> bool:
        return type(self).examiner is not Method.examiner

    def prober(self, basis: Tensors, rows: Rows) -> Prober:
        raise NotImplementedError

    def create_reference_prober(self, basis: Tensors, rows: Rows) -> Prober:
        """For the aggregator. An auditor must get the same results to 1e-6, on any device."""
        return self.prober(basis, rows)

    def gradient_size(self, model: Tensors) -> int:
        raise NotImplementedError

    # The member's side.

    def validate_published(self, basis: Tensors, model: Tensors) -> None:
        """Raises ValueError or LookupError unless both have the form that the plan implies."""
        return

    def describe_device(self) -> str:
        """Where it trains, and why a GPU that is present is not used."""
        return describe_fallback(f"method {self.plan.method} runs on the CPU")

    def count_gpu_threads(self) -> int:
        """How many members or shadow models should run at once to keep the GPUs busy, or 0."""
        return 0

    @abstractmethod
    def learner(self, basis: Tensors, rows: Rows) -> Learner:
        """The only code that touches a member's rows on their way out."""

    def learners(self, basis: Tensors, rows: Rows) -> Callable[[Array], Learner]:
        """A learner for any part of the rows. Override it to prepare them once, for shadows."""
        return lambda part: self.learner(basis, rows.take(part))

    def lesson(self, basis: Tensors, model: Tensors, own: Contribution) -> Tensors:
        """All that `fit` needs of the job. It is saved with the member's model."""
        return basis | model

    def local_model(self, basis: Tensors, model: Tensors, own: Contribution) -> Predictor:
        """What the member has after its own training. A private job never asks."""
        return self.fit(own.rows(), self.lesson(basis, model, own))

    def fit(self, rows: Rows, lesson: Tensors, *, alone: bool = False) -> Predictor:
        """The member's model, or with `alone` what it would have had without the others."""
        raise NotImplementedError

    def restore(self, files: Files, lesson: Tensors) -> Predictor:
        raise NotImplementedError

    # For subclasses.

    def public_rows(self, given: Tensors) -> Array:
        public = given.get("public")
        if public is None or public.shape[1:] != (feature_count(self.plan),) or not public.shape[1]:
            raise InputError("its public rows do not have its columns")
        if not MIN_PUBLIC_ROWS <= len(public) <= MAX_PUBLIC_ROWS:
            raise InputError(
                f"it has {len(public)} public rows, "
                f"and needs {MIN_PUBLIC_ROWS} to {MAX_PUBLIC_ROWS}"
            )
        return public

    def aggregate_noise(self, counts: Sequence[int]) -> float:
        """The noise in each value of the mean of a typical roster's updates, over the clip."""
        weights, _ = capped_weights(counts, self.plan.weight_cap)
        shares = weights / counts if self.sums_rows else weights
        sampled = len(counts) / min(len(counts), self.plan.roster_size or len(counts))
        privacy = self.plan.privacy
        variance = privacy.member_adds_noise * sampled * (shares @ shares)
        variance /= sharers(self.plan, round(len(counts) / sampled))
        variance += privacy.aggregator_adds_noise * (sampled * shares.max()) ** 2
        return float(self.schedule.noise_multiplier * variance**0.5)
