"""A training step as CUDA graphs. It has hundreds of small kernels, and launching them takes longer than running them.

A graph replays the kernels that it captured. So a step must keep its shapes, exchange data with the CPU only through
`call_on_cpu`, and draw random numbers from its own generator or the device's default one.
"""

import gc
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

WARM_UP_STEPS = 2  # These run eagerly, so that libraries and optimizers initialize outside the capture.
# Later versions register a generator at its first use during a capture, and deprecate the explicit call.
NEEDS_GENERATOR_REGISTRATION = torch.__version__ < "2.14"


class _GraphCapture:
    """A sequence of graphs and of the CPU calls between them. Each graph also runs as soon as it is captured."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.segments: list[Callable[[], object]] = []

    def start_graph(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        if NEEDS_GENERATOR_REGISTRATION:
            self.graph.register_generator_state(self.generator)
        self.graph.capture_begin(self.memory_pool)

    def finalize_graph(self) -> None:
        self.graph.capture_end()
        self.graph.replay()
        self.segments.append(self.graph.replay)


_active_capture: ContextVar[_GraphCapture | None] = ContextVar("active_capture", default=None)


def call_on_cpu(function: Callable[[np.ndarray], np.ndarray], argument: Tensor) -> Tensor:
    """Return `function(argument)` on the device of `argument`. The result must have the same shape in every step."""

    def compute_result() -> Tensor:
        return torch.as_tensor(function(argument.cpu().numpy()), device=argument.device)

    capture = _active_capture.get()
    if capture is None:
        return compute_result()
    capture.finalize_graph()
    result = compute_result()
    capture.segments.append(lambda: result.copy_(compute_result()))
    capture.start_graph()
    return result


def _collect_tensors(inputs: Sequence[Any]) -> list[Tensor]:
    """Return the tensors among `inputs` and among the attributes of its dataclasses, at any depth."""
    tensors = []
    for item in inputs:
        if isinstance(item, Tensor):
            tensors.append(item)
        elif is_dataclass(item):
            tensors += _collect_tensors([getattr(item, field.name) for field in fields(item)])
    return tensors


class GraphedStep:
    """A replacement for `step`, whose inputs are tensors or dataclasses of tensors."""

    def __init__(self, step: Callable[..., Tensor], generator: torch.Generator) -> None:
        self.step = step
        self.capture = _GraphCapture(generator)
        self.call_count = 0
        self.static_inputs: list[Tensor] = []
        self.stream = torch.cuda.Stream()  # The default stream cannot be captured.

    def __call__(self, *inputs: Any) -> Tensor:
        self.call_count += 1
        if self.capture.segments:
            for static_input, new_input in zip(self.static_inputs, _collect_tensors(inputs), strict=True):
                static_input.copy_(new_input)
            for segment in self.capture.segments:
                segment()
        else:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                self.result = self.step(*inputs) if self.call_count <= WARM_UP_STEPS else self._capture_step(inputs)
            torch.cuda.synchronize()
        return self.result.clone()

    def _capture_step(self, inputs: Sequence[Any]) -> Tensor:
        gc.collect()  # The graphs of an earlier phase must not be freed during a capture.
        self.static_inputs = _collect_tensors(inputs)
        token = _active_capture.set(self.capture)
        self.capture.start_graph()
        try:
            return self.step(*inputs)
        finally:
            _active_capture.reset(token)
            if torch.cuda.is_current_stream_capturing():
                self.capture.finalize_graph()
