"""`forkpoint agent`, whose models and columns the demo shares."""
