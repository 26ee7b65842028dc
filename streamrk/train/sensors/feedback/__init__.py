"""Training a feedback stage by its error in free run: a linear start, cells, and a race of designs."""
