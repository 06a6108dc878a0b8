"""Where PyTorch trains: on a GPU if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from mrf_recon.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The device called `name`, checked. None means a CUDA GPU if there is one, else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).lower().partition(":")
    gpus = torch.cuda.device_count()
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= gpus:
        raise InputError(f"there is no device {name}: PyTorch finds {gpus} CUDA GPUs")
    return torch.device(str(name).lower())


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is some fifteen times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def sent(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """An array as float32, int64 or bool on the device, without waiting for the device's work."""
    dtype = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
    tensor = torch.from_numpy(np.array(array, dtype, order="C"))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """Let a GPU multiply float32 matrices on its tensor cores, with 10-bit mantissas."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else before)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
