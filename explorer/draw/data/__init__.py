"""What the viewer is sent, as typed structures. page_data.py puts them together."""
