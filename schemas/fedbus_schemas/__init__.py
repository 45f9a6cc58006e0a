"""What parties say to each other: events, the plan and the topic table. No behaviour."""
