"""What an agent does in a staged branch, and when it carries out the plan of one. `phases` explains both."""
