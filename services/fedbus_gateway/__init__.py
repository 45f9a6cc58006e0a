"""The gateway: HTTP for those who cannot speak Kafka. It owns nothing but read models."""

from fedbus_gateway.handlers import service

__all__ = ["service"]
