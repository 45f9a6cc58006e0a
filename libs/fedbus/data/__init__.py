"""From users' files to matrices, and the synthetic trades of the demo."""
