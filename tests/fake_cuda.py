"""A fake CUDA device on the CPU. It rejects what CUDA would, and counts synchronizations with the CPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA_DEVICE = torch.device("cuda", 0)
SCALAR_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "unique", "masked_select", "masked_scatter", "linalg_cholesky"}
COPYING_CALLS = {"tensor", "as_tensor", "to", "cuda"}  # From the CPU, which a CUDA graph cannot capture.
INDEXING = {"__getitem__", "__setitem__"}


class FakeGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = is_cuda_device(device)


def is_cuda_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def get_storage(tensor):
    return tensor if tensor.is_sparse else tensor.untyped_storage()


class FakeCudaMode(TorchFunctionMode):
    sync_count = 0

    def is_on_gpu(self, tensor):
        return getattr(get_storage(tensor), "on_gpu", False)

    def mark_on_gpu(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                get_storage(tensor).on_gpu = True
        return result

    def get_attribute(self, func, tensor):
        name = func.__self__.__name__
        fake_values = {"device": CUDA_DEVICE, "is_cuda": True, "is_cpu": False}
        if not self.is_on_gpu(tensor):
            return func(tensor)
        return fake_values[name] if name in fake_values else self.mark_on_gpu(func(tensor))

    def move_tensor(self, func, args, kwargs, to_gpu):
        args, kwargs = tree_map(lambda value: "cpu" if is_cuda_device(value) else value, (args, kwargs))
        source, result = args[0] if args else None, func(*args, **kwargs)
        was_on_gpu = isinstance(source, torch.Tensor) and self.is_on_gpu(source)
        if was_on_gpu != to_gpu:
            self.sync_count += was_on_gpu or func.__name__ in COPYING_CALLS
            result = result.clone() if result is source or func is torch.as_tensor else result
        return self.mark_on_gpu(result) if to_gpu else result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__":
            return self.get_attribute(func, args[0])
        if name in ("__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type", "copy_", "backward"):
            return func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        has_gpu_input, requests_gpu = any(map(self.is_on_gpu, tensors)), any(map(is_cuda_device, leaves))
        if isinstance(generator := kwargs.get("generator"), FakeGenerator) and generator.on_gpu != (
            has_gpu_input or requests_gpu
        ):
            raise RuntimeError(f"{name} got a generator of another device")
        if requests_gpu or name == "cpu":
            return self.move_tensor(func, args, kwargs, requests_gpu)
        if name == "to" and len(tensors) == 2:
            return self.move_tensor(func, args, kwargs, self.is_on_gpu(tensors[1]))
        if not has_gpu_input:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU was read as a NumPy array")
        # A GPU takes numbers, and indices into its own tensors, from the CPU.
        for tensor in [args[0], *args[2:]] if name in INDEXING else tensors:
            if isinstance(tensor, torch.Tensor) and (tensor.ndim or name in INDEXING) and not self.is_on_gpu(tensor):
                raise RuntimeError(f"tensors on two devices in {name}")
        by_mask = name in INDEXING and any(tensor.dtype == torch.bool for tensor in tensors[1:])
        self.sync_count += name == "new_tensor"
        self.sync_count += name in SCALAR_READS | SIZED_BY_VALUES or by_mask
        return self.mark_on_gpu(func(*args, **kwargs))
