"""Flight sessions of one aircraft, with a flight log and an event log."""
