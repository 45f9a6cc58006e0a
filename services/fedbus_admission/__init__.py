"""Admission decides who is in, and whether a plan is valid."""

from fedbus_admission.handlers import service

__all__ = ["service"]
