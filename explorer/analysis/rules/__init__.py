"""Each rule is a function from a Run to its findings."""
