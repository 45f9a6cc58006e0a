"""LedgerLens's documented routes, with its field names, on top of the same events."""
