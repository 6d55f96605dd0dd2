"""A buddy-box instructor: a student flies, and the shipped pilot takes over before a crash."""
