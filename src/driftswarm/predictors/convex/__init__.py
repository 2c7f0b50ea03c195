"""Learners from online convex optimisation, each with a bound on its regret."""
