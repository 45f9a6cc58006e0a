"""What every party runs on: signed events, the handler contract, the bus and the blob store."""
