"""Client selection sequences each job's rounds, and draws their rosters."""

from fedbus_client_selection.handlers import service

__all__ = ["service"]
