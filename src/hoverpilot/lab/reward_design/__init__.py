"""Reward design from an instruction: a language model proposes rewards and scores the flights."""

COMMANDS = {"design-reward": ("lab.reward_design.commands", "Search for a reward from a sentence.")}
