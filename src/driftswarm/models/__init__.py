"""Hypothesis classes, losses and population risk."""
