"""Finds the terms of a summed loss, names them, and measures the gradient of each."""
