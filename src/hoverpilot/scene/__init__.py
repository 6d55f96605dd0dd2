"""A software renderer for an aircraft in flight."""
