"""Forking an agent's thread, running the branches, and recording what they did."""
