"""Turns a trace and its analysis into pictures, pages and text."""
