"""Policies, PPO and the trainer."""
