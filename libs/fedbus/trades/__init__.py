"""From an exchange's trades and cases to one labelled row for each account."""
