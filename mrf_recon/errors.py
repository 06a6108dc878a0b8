"""The errors that users are meant to read."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line prints it alone."""


class InfeasibleError(InputError):
    """No feasible labelling was found. Unless it is a `ProvedInfeasibleError`, there may be one."""


class ProvedInfeasibleError(InfeasibleError):
    """No labelling is feasible."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module}, from the '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of mrf_recon'
        ) from error
