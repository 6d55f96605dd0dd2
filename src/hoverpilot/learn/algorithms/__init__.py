"""Learning algorithms: each updates a policy from rollouts."""
