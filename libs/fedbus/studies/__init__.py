"""Many simulated jobs, compared: plans over seeds, and attacks against defences."""
