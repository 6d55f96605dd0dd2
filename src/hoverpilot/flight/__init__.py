"""The types that every plant and the task share: state, controls, setpoint and flight log."""
