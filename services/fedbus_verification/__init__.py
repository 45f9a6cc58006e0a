"""Verification judges what members send. It is the only reader of their topics."""

from fedbus_verification.handlers import service

__all__ = ["service"]
