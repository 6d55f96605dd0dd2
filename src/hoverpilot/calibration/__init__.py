"""`diagnose` and `calibrate`: pulse tests, and fitting a twin of one aircraft."""
