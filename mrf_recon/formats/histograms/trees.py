"""Find the histograms in a tree of arrays. Whatever stands among them is a row too."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mrf_recon._utils.settings import unknown
from mrf_recon.errors import InputError
from mrf_recon.formats.arrays import Tree, arrays_in, is_array
from mrf_recon.formats.histograms.names import Record


def tree_records(
    tree: Tree, length: int | None, cells: int, key: str | None, rows: int | None
) -> Iterator[Record]:
    """Each row under `key`. With a pyramid of `cells`, a histogram may have a row for each.

    Without `length`, it is the one that most values belong to; `rows` tells a matrix's sides apart.
    """
    if isinstance(tree, dict) and isinstance(tree.get(key), InputError):
        raise tree[key]
    if key is not None:
        names = {name for name, _ in arrays_in(tree)}
        if names <= {""}:
            raise InputError(f"it holds one unnamed array, so key {key!r} can't apply")
        if not any(f"/{key}/" in f"/{name}/" for name in names):
            raise unknown("array", key, names)
        tree = _pruned(tree, f"/{key}/", "/")
    lengths: Counter[int] = Counter()
    for _, array in arrays_in(tree):
        shape = [size for size in array.shape if size != 1] or [1]
        lengths[shape[0] if shape[-1] == rows != shape[0] else shape[-1]] += int(np.prod(shape))
    search = _Search(length or max(lengths, key=lengths.__getitem__, default=0), cells)
    if search.holds(tree):
        return search.rows(tree, "it")
    if held := [f"{name} {a.shape}".strip() for name, a in arrays_in(tree) if 0 not in a.shape]:
        raise InputError(
            f"it holds {', '.join(held[:6])}, but the model expects length {length}: a spatial "
            "pyramid needs --pyramid, and another vocabulary needs a model from 'adapt'"
        )
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    faults = (part for part in parts if isinstance(part, InputError))
    raise next(faults, InputError("it holds no readable list of numbers, in the words' order"))


def _pruned(node: Tree, key: str, path: str) -> Tree:
    """Without the arrays that are not under `key`. Text stays, since it may name the rows."""
    if isinstance(node, list):
        return [_pruned(item, key, path) for item in node]
    if not isinstance(node, dict) or key in path:
        return node
    kept = (k for k, v in node.items() if key in f"{path}{k}/" or not is_array(v))
    return {k: _pruned(node[k], key, f"{path}{k}/") for k in kept}


@dataclass(frozen=True)
class _Search:
    length: int
    cells: int

    def matrix(self, array: Tree) -> Tree:
        """The array with a histogram a row, or None if it holds none."""
        if self.cells > 1 and array.shape[-2:] == (self.cells, self.length // self.cells):
            array = array.reshape(-1, self.length)
        array = array if sparse.issparse(array) else np.atleast_2d(array.squeeze())
        if array.ndim > 2 or self.length not in array.shape:
            return None
        array = array if array.shape[1] == self.length else array.T
        return sparse.csr_array(array) if sparse.issparse(array) else array

    def holds(self, node: Tree) -> bool:
        return any(self.matrix(array) is not None for _, array in arrays_in(node))

    def rows(self, node: Tree, where: str, in_list: bool = False) -> Iterator[Record]:
        if not self.holds(node):
            size = max((int(np.prod(array.shape)) for _, array in arrays_in(node)), default=0)
            fault = f"has length {size}, but the model expects {self.length}"
            error = InputError(f"{where} {fault if size else 'is empty or unreadable'}")
            yield _texts(node), node if isinstance(node, InputError) else error
        elif is_array(node):
            table = self.matrix(node)
            yield from (((), table[k : k + 1]) for k in range(table.shape[0]))
        elif isinstance(node, list):
            for k, item in enumerate(node):
                yield from self.rows(item, f"row {k + 1}", in_list=True)
        else:
            yield from self._keyed(node, in_list)

    def _keyed(self, node: dict[str, Tree], in_list: bool) -> Iterator[Record]:
        """Histograms under their names, or one array of them with other facts beside it."""
        found = {key: list(self.rows(item, key)) for key, item in node.items() if self.holds(item)}
        records = max(found.values(), key=len)
        if len(found) > 1 and (in_list or len(records) > 1):
            raise InputError(
                f"several arrays could be histograms ({', '.join(found)}); choose with --key"
            )
        # Among named histograms, all but plain values and their labels are ones that went wrong.
        keys = [key for key, item in node.items() if not isinstance(item, str | int | float | list)]
        keys = [key for key in keys if getattr(node[key], "shape", ()) != (len(keys) - 1,)]
        long = [
            key for key in keys if is_array(node[key]) and 2 * node[key].shape[-1] > self.length
        ]
        nested = [
            key
            for key in keys
            if isinstance(node[key], dict)
            and node[key].keys() & getattr(node[min(found)], "keys", set)()
        ]
        if len(records) == 1 and not in_list and len({*found, *long, *nested}) > 1:
            for key in filter({*found, *keys}.__contains__, node):
                yield from (([key], values) for _, values in self.rows(node[key], f"row {key}"))
            return
        lists = [
            item for item in node.values() if isinstance(item, list) and len(item) == len(records)
        ]
        for k, (fields, values) in enumerate(records):
            yield (
                [
                    *fields,
                    *_texts(node),
                    *(names[k] for names in lists if isinstance(names[k], str)),
                ],
                values,
            )


def _texts(node: Tree) -> list[str]:
    values = node.values() if isinstance(node, dict) else ()
    return [str(value) for value in values if isinstance(value, str | int)][:32]
