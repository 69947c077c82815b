"""The process that owns the reference, the answers and the clock. docs/judge.md describes it."""
