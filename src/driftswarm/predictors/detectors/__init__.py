"""Tests that raise an alarm when a stream of losses changes."""
