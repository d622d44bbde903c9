"""Exported pictures: a graph drawn by Graphviz, and stills and GIFs of the viewer."""
