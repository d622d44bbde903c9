"""Two runs: their page, its lenses and charts, and their text and JSON."""
