"""The sum of a batch's per-row gradients, each clipped, without leaving the batch's device."""
