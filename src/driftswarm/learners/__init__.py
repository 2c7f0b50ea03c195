"""Online learners: the swarm's base, and the baselines beside it."""
