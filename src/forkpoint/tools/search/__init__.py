"""Finding a tool from plain words, with no model and no randomness."""
