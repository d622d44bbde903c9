"""Autograd Explorer. Start it with `streamlit run app.py`."""

from explorer.ui.app import main

main()
