"""Sources of rollouts and evaluations for the training runner."""
