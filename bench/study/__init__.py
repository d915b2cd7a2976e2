"""What to run: the study's schema, overrides, sweeps, searches, tasks, and the plan with its keys."""
