"""Fairness values what each member gave, and measures how evenly they are served."""

from fedbus_fairness.handlers import service

__all__ = ["service"]
