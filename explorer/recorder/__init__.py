"""Watches unmodified PyTorch code and yields a Trace. The only package that imports torch."""
