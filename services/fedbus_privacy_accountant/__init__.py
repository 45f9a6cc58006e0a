"""The privacy accountant charges each member, and only then opens the round."""

from fedbus_privacy_accountant.handlers import service

__all__ = ["service"]
