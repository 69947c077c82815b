"""The coordinator: the search loop, its emitters and models, and the commands."""
