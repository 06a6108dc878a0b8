"""The UAI competition format. A factor's value is exp(−cost), and 0 forbids an entry."""

import math
import re
from collections.abc import Iterator

import numpy as np

from mrf_recon._utils import limits
from mrf_recon._utils.files import PathLike
from mrf_recon._utils.outputs import atomic_write
from mrf_recon.errors import InputError
from mrf_recon.formats.problems.tokens import Numbers
from mrf_recon.inference.factors import Factor, factors_of, mrf_of_factors, refuse_counts
from mrf_recon.inference.mrf import MRF

PREAMBLE = re.compile(r"^\s*(MARKOV|BAYES)\b", re.IGNORECASE | re.MULTILINE)
_EXTREME = re.compile(r"(?<!\S)(\+?[\d.]+)[eE]([-+]?0*[1-9]\d{2,17})(?!\S)")
_LN10 = math.log(10)


def parse_uai(text: str, logarithms: bool = False) -> MRF:
    """A model whose factors cover at most two variables. An LG file holds their `logarithms`."""
    preamble = PREAMBLE.search(text)
    if not preamble:
        raise InputError("a UAI file starts with MARKOV or BAYES")
    body = re.sub(r"#.*", "", text[preamble.end() :])
    if not logarithms and (negative := re.search(r"(?<!\S)-0*\.?0*[1-9]\S*", body)):
        raise InputError(
            f"it holds {negative[0][:40]}, but nothing in a UAI file can be negative; name a "
            "file of logarithms .LG"
        )
    # float64 can't hold 1e-400. Each such value becomes a negative reference to its logarithm.
    extremes = [0.0]

    def set_aside(match: re.Match[str]) -> str:
        mantissa = float(Numbers(match[1]).take(1, "a factor")[0])
        extremes.append(math.log(mantissa) + int(match[2]) * _LN10 if mantissa else -math.inf)
        return str(1 - len(extremes))

    numbers = (
        Numbers(body, minus_infinity=True) if logarithms else Numbers(_EXTREME.sub(set_aside, body))
    )
    n = numbers.whole("the number of variables", 1)
    if n > numbers.left:
        raise InputError(f"the file is truncated: it declares {n:,} variables")
    sizes = [numbers.whole(f"variable {k}'s number of states", 1) for k in range(n)]
    scopes = [_scope(numbers, f, n) for f in range(numbers.whole("the number of factors"))]
    set_aside_logs = np.array(extremes)

    def factors() -> Iterator[Factor]:
        for f, scope in enumerate(scopes):
            shape = [sizes[variable] for variable in scope]
            if numbers.whole(f"factor {f}'s size") != math.prod(shape):
                raise InputError(f"factor {f} should have {math.prod(shape)} entries")
            values = numbers.take(math.prod(shape), f"factor {f}")
            if logarithms:
                yield scope, -values.reshape(shape)
                continue
            with np.errstate(divide="ignore"):
                logs = np.log(np.abs(values))
            logs[values < 0] = set_aside_logs[-values[values < 0].astype(int)]
            yield scope, -logs.reshape(shape)
        numbers.finish()

    bayes = preamble[1].upper() == "BAYES"
    return mrf_of_factors(sizes, _child_last(list(factors())) if bayes else factors())


def _child_last(tables: list[Factor]) -> list[Factor]:
    """A network's tables, which sum to 1 over their last variable, as the format says.

    pgmpy writes them with that variable slowest instead, which their sums give away.
    """

    def unnormalised(found: list[Factor]) -> list[int]:
        sums = (np.exp(-costs.clip(-50)).sum(axis=-1) for _, costs in found)
        return [f for f, rows in enumerate(sums) if ((rows > 0) & (abs(rows - 1) > 0.01)).any()]

    if not (faults := unnormalised(tables)):
        return tables
    turned = [(scope, costs.reshape(costs.shape[::-1]).T) for scope, costs in tables]
    if not unnormalised(turned):
        return turned
    raise InputError(
        f"the rows of BAYES table {faults[0]} don't sum to 1, so its layout is unclear; if it is "
        "meant to be unnormalised, with the last variable fastest, start the file with MARKOV"
    )


def write_uai(mrf: MRF, path: PathLike, *, drop_counts: bool = False) -> None:
    """Write an MRF as a UAI file with the same energies.

    Values are written from their logarithms, so none underflows. UAI can't hold label counts:
    an MRF with counts is refused unless `drop_counts` is true.

    >>> mrf_recon.write_uai(mrf, "model.uai")
    """
    refuse_counts(mrf, drop_counts, "a UAI file")
    entries = mrf.label_sizes.sum() + mrf.label_sizes[mrf.edges].prod(axis=1).sum()
    if 22 * entries > limits.FILE_BYTES:
        raise InputError(
            f"UAI stores a table for each edge: {limits.format_bytes(22 * entries)}; "
            f"the limit is {limits.format_bytes(limits.FILE_BYTES)}"
        )
    head = [
        "MARKOV",
        mrf.n_sites,
        " ".join(map(str, mrf.label_sizes)),
        mrf.n_sites + len(mrf.edges),
    ]
    head += [f"1 {i}" for i in range(mrf.n_sites)] + [f"2 {i} {j}" for i, j in mrf.edges]
    with atomic_write(path) as stream:
        stream.write(("\n".join(map(str, head)) + "\n").encode())
        for _, costs in factors_of(mrf):
            values = " ".join(map(_factor_text, costs.ravel().tolist()))
            stream.write(f"\n{costs.size}\n{values}\n".encode())


def _scope(numbers: Numbers, f: int, n: int) -> tuple[int, ...]:
    arity = numbers.whole(f"factor {f}'s number of variables")
    if arity > 2:
        raise InputError(f"factor {f} covers {arity} variables; only pairwise models are supported")
    scope = tuple(numbers.whole(f"a variable of factor {f}", 0, n - 1) for _ in range(arity))
    if len(set(scope)) < arity:
        raise InputError(f"factor {f} names variable {scope[0]} twice")
    return scope


def _factor_text(cost: float) -> str:
    if abs(cost) < 200 or cost == math.inf:
        return repr(math.exp(-cost))
    if abs(cost) > 1e17:
        raise InputError(f"the cost {cost:g} is too large to write as a UAI factor")
    exponent, fraction = divmod(-cost / _LN10, 1)
    return f"{10**fraction!r}e{int(exponent)}"
