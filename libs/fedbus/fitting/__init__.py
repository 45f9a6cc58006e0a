"""From what a job published to a member's own saved model, and how good that is."""
