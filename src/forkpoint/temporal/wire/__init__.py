"""What travels between workflows, workers and clients. Histories keep it, so it is all stored format."""
