"""The member's side. It holds the rows, and trusts nobody with them."""
