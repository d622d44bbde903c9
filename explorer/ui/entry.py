"""The script that `autograd-explorer view` hands to Streamlit."""

from explorer.ui.app import main

main()
