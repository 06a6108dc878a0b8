"""Gradient descent as all the networks use it: on any device, and resumable."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from mrf_recon._utils.outputs import atomic_write
from mrf_recon.errors import InputError
from mrf_recon.training.networks.devices import fast_products, has_bfloat16
from mrf_recon.training.recipe import Schedule
from mrf_recon.training.stages import Arrays

Loss = Callable[[np.random.Generator, float], torch.Tensor]  # of a step's randomness and progress
_CHECKPOINT_SECONDS = 120
_REPORT_STEPS = 25  # reading a loss makes the processor wait for the GPU, so that is done seldom
_LEVELS = 20  # an exported matrix has at least this many levels in one standard deviation


@dataclass(frozen=True)
class Setup:
    """How one network is trained. With a `checkpoint` file, an interrupted descent goes on.

    Whoever stores the result deletes that file.
    """

    device: torch.device
    seed: int
    quiet: bool
    checkpoint: Path | None = None


def descend(
    loss: Loss,
    optimisers: Sequence[torch.optim.Optimizer],
    schedule: Schedule,
    examples: float,
    title: str,
    setup: Setup,
) -> None:
    """Minimise `loss`, which draws its own batch: a short warm-up, then a linear decay to zero."""
    steps = math.ceil(min(schedule.max_steps, schedule.epochs * examples / schedule.batch))
    seconds_allowed = 60 * (schedule.minutes or math.inf)
    warm_up = min(100, steps / 10)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    full_rates = [group["lr"] for group in groups]
    parameters = [parameter for group in groups for parameter in group["params"]]
    bfloat16 = schedule.bfloat16 and has_bfloat16(setup.device)

    step, seconds = _resume(setup.checkpoint, optimisers)
    started, last_saved = time.monotonic() - seconds, seconds
    losses: list[torch.Tensor] = []
    bar = tqdm(
        desc=title, total=steps, initial=step, unit="step", disable=setup.quiet, mininterval=1
    )
    with bar, fast_products(setup.device):
        while (progress := max(step / steps, seconds / seconds_allowed)) < 1:
            for group, rate in zip(groups, full_rates, strict=True):
                group["lr"] = rate * min((step + 1) / warm_up, 1 - progress)
            with torch.autocast(setup.device.type, torch.bfloat16, enabled=bfloat16):
                value = loss(np.random.default_rng([setup.seed, step]), progress)
            value.backward()
            _update(optimisers, parameters)
            losses.append(value.detach())
            step, seconds = step + 1, time.monotonic() - started
            bar.update()
            if len(losses) == _REPORT_STEPS or step == steps:
                bar.set_postfix_str(f"loss {_mean_loss(losses, title):.4f}", refresh=False)
                losses.clear()
            if setup.checkpoint is not None and seconds > last_saved + _CHECKPOINT_SECONDS:
                _save(setup.checkpoint, optimisers, step, seconds)
                last_saved = seconds
    if setup.checkpoint is not None and last_saved:  # a long run must not be lost at its very end
        _save(setup.checkpoint, optimisers, step, seconds)


def exported(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    """Weights as float16. Matrices are rounded to even levels, which saves a third of the file."""
    arrays = {}
    for name, tensor in tensors.items():
        array = tensor.detach().float().cpu().numpy()
        if array.ndim > 1 and array.std() > 0:
            level = 2 ** np.floor(np.log2(array.std() / _LEVELS))
            array = np.rint(array / level) * level + 0.0  # adding 0 turns −0 into 0
        arrays[name] = array.astype(np.float16)
    return arrays


def _update(optimisers: Sequence[torch.optim.Optimizer], parameters: list[torch.Tensor]) -> None:
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 0, 0)  # one batch that overflows must not end a long run
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()


def _mean_loss(losses: list[torch.Tensor], title: str) -> float:
    values = torch.stack(losses).float().cpu().numpy()
    finite = np.isfinite(values)
    if 2 * finite.sum() <= len(values):
        raise InputError(f"training the {title} diverged; lower its rate in the recipe")
    return float(values[finite].mean())


def _save(
    path: Path, optimisers: Sequence[torch.optim.Optimizer], step: int, seconds: float
) -> None:
    """Write each parameter, and its optimiser's state, as "optimiser/parameter/name"."""
    arrays = {"step": np.array(step), "seconds": np.array(seconds)}
    for k, optimiser in enumerate(optimisers):
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            for name, tensor in (optimiser.state[parameter] | {"value": parameter}).items():
                arrays[f"{k}/{index}/{name}"] = tensor.detach().cpu().numpy()
    with atomic_write(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def _resume(path: Path | None, optimisers: Sequence[torch.optim.Optimizer]) -> tuple[int, float]:
    """Restore what `_save` wrote, if anything. Returns the steps and the seconds already spent."""
    if path is None or not path.exists():
        return 0, 0.0
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    step, seconds = int(arrays.pop("step")), float(arrays.pop("seconds"))
    for key, array in arrays.items():
        k, index, name = key.split("/")
        optimiser = optimisers[int(k)]
        parameter = optimiser.param_groups[0]["params"][int(index)]
        tensor = torch.tensor(array, device=parameter.device)
        if name == "value":
            parameter.data.copy_(tensor)
        else:
            optimiser.state[parameter][name] = tensor
    return step, seconds
