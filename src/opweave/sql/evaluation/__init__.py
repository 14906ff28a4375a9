"""Planning a query, and computing its expressions for a batch."""
