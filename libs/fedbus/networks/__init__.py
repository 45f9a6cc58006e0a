"""PyTorch, for `fedavg`. Only members and the operator import this, and only when they need it."""
