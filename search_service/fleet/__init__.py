"""The coordinator's side of its workers: which job goes to which, under what lease."""
