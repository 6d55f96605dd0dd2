"""The RealFlight Link client."""
