"""Research plugins, each of which can be deleted, and the job runner that they share."""
