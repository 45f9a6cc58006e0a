"""The plan: everything that defines a job, and all of it public."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedbus_schemas.types import Digest, Name, Value

DEFAULT_EPSILON = 3.0
MAX_PLAN_BYTES = 1 << 20
MAX_COLUMNS = 2000
MAX_CLASSES = 100
MAX_ROSTER = 2000  # A closing is logged with up to 2 KB for each, and must fit an envelope.
MIN_PUBLIC_ROWS = 20
MAX_PUBLIC_ROWS = 20_000

Compression = Literal["none", "float16", "int8", "top-k"]
_Side = Annotated[int, Field(ge=1, le=512)]


class Column(Value):
    name: Name
    categories: tuple[str, ...] | None = None  # None: the column holds numbers.


class Privacy(Value):
    unit: Literal["record", "participant", "off"] = "record"
    # Three ways to size the noise. With none, the job's total is DEFAULT_EPSILON.
    epsilon: float | None = Field(default=None, ge=1e-6, le=1e6)
    round_epsilon: float | None = Field(default=None, ge=1e-6, le=1e6)
    noise_multiplier: float | None = Field(default=None, ge=1e-6, le=1e6)
    delta: float = Field(default=1e-5, ge=1e-30, le=0.01)
    noise_at: Literal["member", "aggregator", "both"] = "member"

    @model_validator(mode="after")
    def _sized_once(self) -> Self:
        if [self.epsilon, self.round_epsilon, self.noise_multiplier].count(None) < 2:
            raise ValueError("set only one of epsilon, round_epsilon and noise_multiplier")
        return self

    @property
    def member_adds_noise(self) -> bool:
        return self.unit != "off" and self.noise_at != "aggregator"

    @property
    def aggregator_adds_noise(self) -> bool:
        return self.unit != "off" and self.noise_at != "member"

    @property
    def trusts_operator(self) -> bool:
        """Whether the stated ε holds only against those who never see an update."""
        return self.unit != "off" and self.noise_at == "aggregator"


class Network(Value):
    """For `fedavg`. Each built-in network has defaults of its own."""

    model: Literal["auto", "mlp", "head", "cnn", "resnet18", "gin", "custom"] = "auto"
    layout: Digest | None = None  # Of a custom network's names and shapes.
    optimizer: Literal["sgd", "nesterov", "adam"] = "sgd"
    momentum: float = Field(default=0.9, gt=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=1)
    augment: bool = False  # Padded crops and flips, of images that are not private.
    learning_rate: float = Field(default=0.05, gt=0, le=100)
    proximal: float = Field(default=0.0, ge=0, le=1000)
    server: Literal["plain", "momentum", "adam"] = "plain"
    server_rate: float = Field(default=1.0, gt=0, le=100)
    epochs: int = Field(default=1, ge=1, le=1000)
    batch_size: int = Field(default=64, ge=1, le=10**6)
    # These take the place of the last two, where each row is private.
    steps: int = Field(default=10, ge=1, le=100_000)
    sample_rate: float = Field(default=0.05, ge=1e-6, le=1)
    clip: float = Field(default=1.0, ge=1e-6, le=1e6)


class Elm(Value):
    neurons: int = Field(default=500, ge=1, le=10_000)
    ridge: float | None = Field(default=None, gt=0)  # None: each member chooses.
    share: float | None = Field(default=None, ge=0, le=1)  # Of the others' sums. Likewise.
    # None of these is privacy.
    hidden_noise: float = Field(default=0.0, ge=0, le=1000)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    decoys: float = Field(default=0.0, ge=0, le=10)


class Contributions(Value):
    """How hard the fairness service works at each round's Shapley values."""

    rows: int = Field(default=1000, ge=0, le=10**6)  # Of the reference rows. 0: no values.
    exact: int = Field(default=12, ge=0, le=16)  # The most members that are valued exactly.
    samples: int = Field(default=1600, ge=1, le=10_000)  # Otherwise, most coalitions for each.


class Fairness(Value):
    every: int = Field(default=0, ge=0, le=100_000)  # Training rounds to an evaluation. 0: none.
    attributes: tuple[Name, ...] = Field(default=(), max_length=4)  # Each is COLUMN=VALUE.
    holdout: float = Field(default=0.1, gt=0, le=0.5)
    # For qfedavg.
    q: float = Field(default=2.0, ge=0, le=10)
    lipschitz: float = Field(default=0.01, ge=0, le=1e6)
    # For ditto.
    pull: float = Field(default=0.3, ge=0, le=100)
    personal_rate: float = Field(default=0.1, gt=0, le=100)
    personal_epochs: int = Field(default=2, ge=1, le=1000)
    # For fedminmax.
    group_rate: float = Field(default=0.02, ge=0, le=100)


class Secure(Value):
    """What secure aggregation is sized for."""

    # Members that may pool what they know with the operator. Each sees the sum, so one at least.
    colluders: int = Field(default=1, ge=1, le=49)
    dropouts: float = Field(default=0.25, ge=0, lt=0.5)  # As a share of the roster.
    shared_noise: bool = True  # Whether members are expected to have pinned each other's keys.


class Plan(Value):
    method: Name = "teacher"
    task: Literal["binary", "multiclass", "regression"] = "binary"
    rule: Name = "auto"
    byzantine: int | None = Field(default=None, ge=0, lt=2**31)  # Attackers to tolerate.
    selection: Literal["all", "random", "projection", "reputation", "vdn"] = "all"
    roster_size: int | None = Field(default=None, ge=1, le=MAX_ROSTER)
    probe_share: float = Field(default=1.0, gt=0, le=1)  # Of the members, before each round.
    rounds: int = Field(default=10, ge=1, le=100_000)
    quorum: int = Field(default=3, ge=1)
    deadline: float = Field(default=300.0, gt=0, le=30 * 86_400)
    weight_cap: float = Field(default=0.5, gt=0, le=1)
    min_cosine: float | None = Field(default=None, ge=-1, le=1)
    clip: float = Field(default=10.0, ge=1e-6, le=1e6)
    seed: int = Field(default=0, ge=0, lt=2**53)
    compression: Compression = "none"
    keep: float = Field(default=0.05, gt=0, le=1)  # The share of values that top-k sends.
    secure_aggregation: bool = False
    secure: Secure = Secure()
    privacy: Privacy = Privacy()
    network: Network = Network()
    elm: Elm = Elm()
    contributions: Contributions = Contributions()
    fairness: Fairness = Fairness()
    label: Name = "label"
    positive: tuple[Name, ...] = ()
    # It is left out where empty, so that plans without it keep their bytes.
    negative: tuple[Name, ...] = Field(default=(), exclude_if=lambda values: not values)
    classes: tuple[Name, ...] = Field(default=(), max_length=MAX_CLASSES)
    bounds: tuple[float, float] | None = None  # A regression target's usual range.
    smiles: Name | None = None
    image: tuple[_Side, _Side, _Side] | None = None  # Height, width and channels.
    feature_version: int | None = Field(default=None, ge=1, le=10**6)  # Of `fedbus features`.
    columns: tuple[Column, ...] = Field(default=(), max_length=MAX_COLUMNS)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.bounds and not 0 < self.bounds[1] - self.bounds[0] < 1e100:
            raise ValueError("bounds must be [LOW, HIGH], with LOW below HIGH")
        if len(self.classes) == 1:
            raise ValueError("classes must name two or more")
        return self

    @property
    def ranks_members(self) -> bool:
        """Whether its rosters go by what members have sent."""
        return self.selection not in ("all", "random")

    @property
    def probes(self) -> bool:
        return self.selection in ("projection", "vdn")
