"""The simulators that can be flown, behind one interface. See `protocol.Backend`."""
