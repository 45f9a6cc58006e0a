"""Setting up, running and checking a federation that outsiders join."""
