"""Differential privacy: bounding a row, adding noise, and counting the cost."""
