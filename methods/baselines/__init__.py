"""Methods that are not generative."""
