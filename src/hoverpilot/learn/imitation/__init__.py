"""The sources of target actions for imitation learning: a teacher policy, or recorded flights."""
