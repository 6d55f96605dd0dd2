"""The hover task for any plant: features, rewards, terminations, metrics and setpoints."""
