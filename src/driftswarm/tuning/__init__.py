"""Gradients of expected results, and tuning by them."""
