"""A round as pure functions, which the services, the trainer and replay all share."""
