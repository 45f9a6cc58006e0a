"""The transparency log's mathematics: an RFC 9162 tree and its signed checkpoints."""
