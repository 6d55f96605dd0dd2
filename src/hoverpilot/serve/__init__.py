"""A RealFlight Link server for any plant; by default, the built-in simulator."""
