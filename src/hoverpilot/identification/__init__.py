"""In-flight identification of one aircraft: which control drives which axis, and how strongly.

The channel monitor of a real-time plant, `diagnose` and `calibrate` are built on it.
"""
