"""A seeded fuzzer for the loaders of models and snapshots."""
