"""What the adapters share. It imports no framework."""
