"""Whether the micro-batches of a step add up to the full batch. verdicts.py is the way in."""
