"""Job execution: the scheduler, executors, subprocesses, Ray, devices, tuning and the time estimate."""
