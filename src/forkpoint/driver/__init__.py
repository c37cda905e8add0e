"""Makes the calls that a script asks for: validation, approvals, concurrency, ordering and recovery."""
