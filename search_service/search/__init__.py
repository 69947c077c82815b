"""The search loop and its decisions."""
