"""Secure aggregation, after Bonawitz et al. 2017, against an operator that may cheat.

One sum takes five steps: keys, shares, masked, survivors and unmask. `party` is a member's side of
them, and `collector` the operator's. What the operator passes on between steps is a transcript.
"""
