"""Testing a privacy claim: membership inference on what is published, and canaries in updates."""
