"""Recurrent kernel machines as River estimators."""

from streamrk.river.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
