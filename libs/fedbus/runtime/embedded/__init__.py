"""The embedded bus: a durable log and its consumers in one process, with nothing to install."""
