"""The swarm of mutated copies, and the online predictor built on it."""
