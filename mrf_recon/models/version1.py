"""Format version 1, in which a model had a fixed set of parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# The arrays of each of its parts, in the file's order.
_ARRAYS = {
    "factored": ("embedding", "couplings", "sites"),
    "counts": ("data", "indices", "indptr", "totals"),
    "decoder": ("embedding", "stem", "kernels", "biases", "head"),
    "hoggles": ("atoms", "chosen", "codes", "mean"),
    "placer": ("embedding", "repeats", "mix", "up", "down", "head"),
}


def upgrade(header: dict[str, Any], archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The version 2 header that describes the same arrays."""

    def part(kind: str, folder: str, *names: str) -> dict[str, Any]:
        arrays = names or _ARRAYS[kind]
        return {"$kind": kind} | {name: {"$array": f"{folder}/{name}"} for name in arrays}

    terms = {"corpus_location": part("corpus location", "priors", "counts")}
    if header["potentials"] == "factored":
        terms["adjacency"] = part("factored adjacency", "potentials", "embedding", "couplings")
        terms["fitted_location"] = part("fitted location", "potentials", "embedding", "sites")
    else:
        terms["adjacency"] = part("count adjacency", "potentials", *_ARRAYS[header["potentials"]])
    if len(archive["priors/grids"]):
        terms["retrieved_location"] = part("retrieved location", "priors", "grids")
    if header["placer"]:
        terms["predicted_location"] = part("placer", "placer")
    return {
        "features": {
            "$kind": "grid features",
            "descriptor": {"convention": header["descriptor"], "geometry": header["geometry"]},
            "vocabulary": {"$array": "vocabulary"},
        },
        "terms": terms,
        "weights": {name: header["weights"][name] for name in terms},
        "renderers": {name: part(name, name) for name in header["renderers"]},
        "info": header["info"],
    }
