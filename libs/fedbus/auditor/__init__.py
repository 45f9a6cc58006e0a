"""The auditor's side. It trusts one public key, and recomputes the rest."""
