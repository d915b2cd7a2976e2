"""The thread settings of a process that computes."""

import os

# By default an idle thread of GNU OpenMP spins 300,000 times before it sleeps, and so takes the core from the thread
# that it waits for whenever other programs run. With no spinning, waking it up slows an idle machine.
SPIN_COUNT = 300


def get_spin_environment() -> dict[str, str]:
    """Return the variables that limit OpenMP's busy waiting, unless the user has set a policy.

    They take effect only if they are set before torch is imported.
    """
    return {} if {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys() else {"GOMP_SPINCOUNT": str(SPIN_COUNT)}
