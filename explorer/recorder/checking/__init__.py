"""Tests a custom backward against finite differences, on copies of the inputs that it was given."""
