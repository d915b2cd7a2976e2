"""Others' methods behind our interface."""
