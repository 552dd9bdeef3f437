"""A fake GPU: tensors that report the meta device, compute on the CPU, and raise if devices are mixed."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
SYNCHRONIZING_OPERATIONS = (
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.masked_select.default,
    aten.equal.default,
)


class FakeGpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu_tensor):
        tensor = cls._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            cpu_tensor.stride(),
            cpu_tensor.storage_offset(),
            dtype=cpu_tensor.dtype,
            device=DEVICE,
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError("a FakeGpuTensor was used outside FakeGpuMode")


class FakeGpuMode(TorchDispatchMode):
    """Counts all operations, and the transfers: operations that copy between devices or synchronize."""

    def __init__(self):
        super().__init__()
        self.operations = self.transfers = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, torch.Tensor)]
        gpu_tensors = {id(tensor.cpu_tensor): tensor for tensor in tensors if isinstance(tensor, FakeGpuTensor)}
        cpu_tensors = [tensor for tensor in tensors if not isinstance(tensor, FakeGpuTensor) and tensor.dim()]
        if gpu_tensors and cpu_tensors and operation is not aten.copy_.default:
            raise RuntimeError(f"{operation} was given tensors on two devices")
        is_result_on_gpu = kwargs["device"] == DEVICE if kwargs.get("device") else bool(gpu_tensors)
        is_copy = operation is aten._to_copy.default and is_result_on_gpu != bool(gpu_tensors)
        is_masked_index = operation is aten.index.Tensor and any(tensor.dtype == torch.bool for tensor in tensors[1:])
        self.operations += 1
        self.transfers += is_copy or bool(
            gpu_tensors and (cpu_tensors or is_masked_index or operation in SYNCHRONIZING_OPERATIONS)
        )
        if kwargs.get("device"):
            kwargs["device"] = CPU
        args, kwargs = tree_map_only(FakeGpuTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs))
        result = operation(*args, **kwargs)
        if operation is aten.copy_.default:
            return tensors[0]
        if not is_result_on_gpu:
            return result
        return tree_map_only(torch.Tensor, lambda output: gpu_tensors.get(id(output), FakeGpuTensor(output)), result)
