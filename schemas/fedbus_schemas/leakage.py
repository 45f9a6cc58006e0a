"""What tests of privacy find. Each interval is at 95% confidence."""

from fedbus_schemas.types import Epsilon, Value


class Interval(Value):
    estimate: float
    low: float
    high: float


class Exposure(Value):
    """One membership attack's success. Guessing has an AUC of 0.5, and finds 1% at 1%."""

    auc: Interval
    # The true-positive rate at each false-positive rate, or null where the rows are too few.
    found_at: dict[str, Interval | None]


class CanaryBound(Value):
    lower_bound: float
    charged: Epsilon
    confidence: float
    trials: int
    gaussian: bool  # Whether it was read off the Gaussian curve that the job is charged by.

    @property
    def refutes(self) -> bool:
        return self.charged is not None and self.lower_bound > self.charged
