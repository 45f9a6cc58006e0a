"""Audit appends every decision, after its causes, to the transparency log."""

from fedbus_audit.handlers import service

__all__ = ["service"]
