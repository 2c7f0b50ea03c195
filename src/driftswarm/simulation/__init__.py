"""The scan that joins a world to its predictors, and what it records."""
