"""What a member scores with: the shared teacher and its own trees."""
