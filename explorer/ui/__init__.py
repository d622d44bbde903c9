"""The Streamlit page. The only package that imports Streamlit."""
