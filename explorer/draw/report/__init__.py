"""The parts of the terminal report and of its JSON. draw/report/reports.py puts them together."""
