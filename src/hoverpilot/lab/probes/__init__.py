"""Linear probes that measure whether observation history would help a policy."""

COMMANDS = {
    "probe-history": ("lab.probes.commands", "Measure whether past frames would help a policy.")
}
