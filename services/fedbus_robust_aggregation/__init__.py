"""Robust aggregation closes each round, and publishes its model."""

from fedbus_robust_aggregation.handlers import service

__all__ = ["service"]
