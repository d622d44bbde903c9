"""Where two runs part. compare.py is the way in."""
