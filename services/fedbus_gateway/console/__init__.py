"""The console: pages drawn from the read models, and the operator's actions."""
