"""Exact optimal transport between the noise and the data of a mini-batch."""

import numpy as np
from torch import Tensor

from clwfbench.methods.training.cuda_graphs import call_on_cpu


def solve_assignment(cost: np.ndarray) -> np.ndarray:
    """Return the row that the minimum-cost assignment pairs with each column."""
    import ot  # The import takes seconds, so it is deferred until training.

    if not np.isfinite(cost).all():
        raise FloatingPointError("the transport cost is not finite")
    mass = np.ones(len(cost))
    # POT's solver requires nonnegative costs; a constant shift does not change the plan.
    plan, log = ot.emd(mass, mass, np.ascontiguousarray(cost - cost.min(), dtype=np.float64), 10**7, log=True)
    rows = plan.argmax(axis=0)
    if log["result_code"] != 1 or len(set(rows)) != len(rows):
        raise FloatingPointError(f"optimal transport found no pairing: {log['warning']}")
    return rows


def pair_noise(noise: Tensor, data: Tensor, target: Tensor) -> Tensor:
    """Permute the noise (windows, time, features), so that each window keeps its condition and masks.

    The cost of noise i for window j is the squared distance over j's targets, minus the constant |x_j|².
    """
    flat = noise.flatten(1).double()
    mask = target.flatten(1).double()
    cost = flat.square() @ mask.T - 2 * flat @ (mask * data.flatten(1)).T
    return noise[call_on_cpu(solve_assignment, cost)]
