"""Inference without torch: policies, and the control loop that flies them."""
