"""Attack evaluation says who looks like a poisoner. It only advises."""

from fedbus_attack_evaluation.handlers import service

__all__ = ["service"]
