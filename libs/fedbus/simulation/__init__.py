"""The real services and trainers in one process, for deciding whether to join."""
