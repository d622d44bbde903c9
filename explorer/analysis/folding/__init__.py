"""Gathers a graph's nodes into nested groups, so that a picture of it fits."""
