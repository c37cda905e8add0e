"""What an agent does so that it can be forked and steered: showing hints, and noting which calls run."""
