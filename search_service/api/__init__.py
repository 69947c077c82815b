"""The coordinator's routes."""
