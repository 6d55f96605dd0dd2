"""The `hoverpilot-ppo` command: argument parsing, dispatch and exit codes."""
