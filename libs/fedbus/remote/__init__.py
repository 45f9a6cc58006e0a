"""Reaching a federation from outside: through its gateway, or straight to its broker."""
