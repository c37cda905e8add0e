"""What a call is, on every host: a tool's names, its arguments, its approval and its values."""
