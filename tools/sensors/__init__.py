"""Sensor models with default settings, beside searched peers."""
