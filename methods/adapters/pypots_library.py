"""PyPOTS, with its log silenced and its errors raised. No other module imports it, and the import takes seconds."""

import contextlib
import inspect
import logging
import os
import random
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from clwfbench.datasets.core.errors import UserError, suggest_name
from clwfbench.methods.registry import UNSUPPORTED_MODELS
from clwfbench.methods.training.updating import seed_global_generators


@contextlib.contextmanager
def _disable_logging() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


with (  # Its banner, and the log of its first start.
    open(os.devnull, "w", encoding="utf-8") as _null_device,
    contextlib.redirect_stdout(_null_device),
    _disable_logging(),
):
    from pypots import imputation, optim
    from pypots.optim.lr_scheduler import LambdaLR


class _RaisingHandler(logging.Handler):
    """PyPOTS logs failures and interruptions, and continues with the best weights so far. This raises them."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if "interrupted by the user" in message:
            raise KeyboardInterrupt
        if record.levelno >= logging.ERROR or "NaN loss" in message:
            raise RuntimeError(f"PyPOTS failed: {message}")


@contextlib.contextmanager
def supervise_pypots(seed: int) -> Iterator[None]:
    """PyPOTS draws from the global generators; they are seeded here, and restored afterwards."""
    logger = logging.getLogger("PyPOTS running log")
    handlers = logger.handlers
    states = random.getstate(), np.random.get_state()
    logger.handlers = [_RaisingHandler()]
    try:
        with seed_global_generators(seed), warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=UserWarning, module="pypots|torch")  # About its use of torch.
            warnings.filterwarnings("ignore", category=FutureWarning, module="pypots|torch")
            random.seed(seed)
            np.random.seed(seed)
            torch.cuda.manual_seed(seed)  # Deferred until CUDA is initialized, if it is not yet.
            yield
    finally:
        logger.handlers = handlers
        random.setstate(states[0])
        np.random.set_state(states[1])


def get_imputer_class(name: str) -> type:
    if name in UNSUPPORTED_MODELS:
        raise UserError(f"PyPOTS's {name} is not supported: {UNSUPPORTED_MODELS[name]}")
    if name not in imputation.__all__:
        raise UserError(f"PyPOTS has no imputer {name!r}{suggest_name(name, imputation.__all__)}")
    return getattr(imputation, name)


def get_parameters(name: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(get_imputer_class(name)).parameters


def describe_parameter(model_name: str, parameter: str) -> str:
    """Return the first sentence that the model's NumPy-style docstring has on `parameter`."""
    docstring = inspect.getdoc(get_imputer_class(model_name)) or ""
    match = re.search(rf"^{parameter} ?:.*\n((?: +\S.*\n?)+)", docstring, re.MULTILINE)
    return " ".join(match[1].split()).split(". ")[0].rstrip(".") if match else f"Argument of PyPOTS's {model_name}"


def build_adam(rate: float, factor: Callable[[int], float]) -> Any:
    """`factor` gives the fraction of the learning rate at each update."""
    return optim.Adam(rate, weight_decay=1e-6, lr_scheduler=LambdaLR(factor))
