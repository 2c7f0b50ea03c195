"""Real streams: reading them, replaying them, and the verdict."""
