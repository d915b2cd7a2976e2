"""Kriging: a Gaussian process over a window, fitted to training rows and conditioned on the given cells."""
