"""Read the UAI competition format. A factor's value is exp(−cost), and 0 forbids an entry."""

import math
import re
from collections.abc import Iterator
from decimal import Context, Decimal, InvalidOperation

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.formats.problems.layouts import arranged
from mrf_recon.formats.problems.tokens import Numbers
from mrf_recon.inference.factors import mrf_of_factors
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.tables import Factor

PREAMBLE = re.compile(r"^\s*(MARKOV|BAYES)\b", re.IGNORECASE | re.MULTILINE)
_EXTREME = re.compile(r"(?<!\S)\+?(?:[\d.]+[eE][-+]?0*[1-9]\d{2,16}|[\d.]{300,})(?!\S)")
_DIGITS = Context(prec=20)


def parse_uai(text: str, logarithms: bool = False, layout: str | None = None) -> MRF:
    """A Markov or Bayesian network. An LG file holds the `logarithms` of its factors."""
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
        try:
            extremes.append(float(Decimal(match[0]).ln(_DIGITS)))
        except InvalidOperation:
            raise InputError(f"expected a number, found {match[0][:40]!r}") from None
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
    tables = arranged(list(factors()), text[preamble.start(1) :], bayes, layout)
    return mrf_of_factors(sizes, tables)


def _scope(numbers: Numbers, f: int, n: int) -> tuple[int, ...]:
    arity = numbers.whole(f"factor {f}'s number of variables", 0, 32)
    scope = tuple(numbers.whole(f"a variable of factor {f}", 0, n - 1) for _ in range(arity))
    if len(set(scope)) < arity:
        raise InputError(f"factor {f} names a variable twice: {list(scope)}")
    return scope
