"""Sweeps of training runs, and comparisons between them."""

COMMANDS = {
    "sweep": ("lab.experiments.commands", "Train variants by seeds from one TOML file."),
    "compare": ("lab.experiments.commands", "Test whether runs differ significantly."),
}
