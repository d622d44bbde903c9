"""A rule for each kind of finding, grouped by subject. findings.py lists and runs them."""
