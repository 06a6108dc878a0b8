"""Read a recipe from a name, a TOML file or a mapping."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mrf_recon._utils.files import PathLike, presets, read_toml
from mrf_recon._utils.settings import from_mapping, unknown
from mrf_recon.errors import InputError
from mrf_recon.training.recipe import Recipe

RecipeLike = PathLike | Mapping[str, object] | None


def read_recipe(recipe: RecipeLike) -> Recipe:
    """A recipe from a name, a TOML file or a mapping. It amends its `base`, or else "default"."""
    changes = _changes(recipe)
    settings = _amended(changes)
    # A term that the recipe leaves out has no weight, unless the recipe itself insists.
    left_out = {
        "fitted_location": str(settings["potentials"]).lower() != "factored",
        "predicted_location": isinstance(placer := settings["placer"], Mapping)
        and not placer["max_steps"],
    }
    if isinstance(stated := changes.get("weights", {}), Mapping):
        unweighted = {name: 0.0 for name, gone in left_out.items() if gone and name not in stated}
        settings["weights"] = {**settings["weights"], **unweighted}
    return from_mapping(Recipe, settings, "recipe setting")


def states_window(recipe: RecipeLike) -> bool:
    """Whether the recipe itself gives the window."""
    return "window" in _changes(recipe).get("geometry", {})


def check_pairs_recipe(recipe: RecipeLike) -> None:
    """Refuse settings of one's own that training on stored vectors would ignore."""
    unused = _changes(recipe).keys() - {"base", "seed", "direct"}
    if unused and str(recipe).lower() not in presets("models"):
        raise InputError(
            f"recipe setting {min(unused)} can't apply with features; only seed and direct do"
        )


def _changes(recipe: RecipeLike) -> Mapping[str, Any]:
    ready = presets("models")
    if isinstance(recipe, str | os.PathLike):
        if str(recipe).lower() not in ready and not (Path(recipe).suffix or Path(recipe).is_file()):
            raise unknown("recipe", recipe, ready)
        recipe = read_toml(ready.get(str(recipe).lower(), recipe))
    if not isinstance(recipe, Mapping | None):
        raise InputError(f"a recipe is a name, a mapping or a TOML file, not {recipe!r}")
    return recipe or {}


def _amended(changes: Mapping[str, Any]) -> dict[str, Any]:
    base, ready = str(changes.get("base", "default")).lower(), presets("models")
    if base not in ready:
        raise unknown("base recipe", changes["base"], ready)
    settings = dataclasses.asdict(Recipe()) if base == "default" else _amended(_changes(base))
    for name, value in changes.items():
        amends = isinstance(value, Mapping) and isinstance(settings.get(name), Mapping)
        settings[name] = {**settings[name], **value} if amends else value
    settings.pop("base", None)
    return settings
