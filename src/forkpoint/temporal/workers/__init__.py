"""The code that runs on a worker, outside any workflow: activities, and what surrounds them."""
