"""Figures, tables and the page that show a study's results."""
