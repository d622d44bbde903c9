"""Labels a graph's boxes, chooses how to fold it, and lays it out."""
