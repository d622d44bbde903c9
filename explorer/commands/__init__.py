"""The commands of cli.py. Nothing here may import torch or NumPy early: a script sets their environment first."""
