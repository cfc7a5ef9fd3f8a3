"""Questions about models, answered as plain data."""
