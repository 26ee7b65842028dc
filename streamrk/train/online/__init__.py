"""Learning while a stream runs."""
