"""A stream of numbers, for the MRF formats that ignore line breaks."""

import re

import numpy as np

from mrf_recon.errors import InputError

# About a million characters that end with a whole word. Parsing takes many times their memory.
_BLOCK = re.compile(r"\S.{0,1000000}\S*", re.DOTALL)


class Numbers:
    """Whitespace-separated numbers, taken in order. A count is checked before it is used."""

    def __init__(self, text: str, minus_infinity: bool = False) -> None:
        blocks = [_numbers_in(block[0]) for block in _BLOCK.finditer(text)]
        self._values = np.concatenate([np.empty(0), *blocks])
        if not (np.isfinite(self._values) | (minus_infinity & (self._values == -np.inf))).all():
            raise InputError("it holds NaN or infinite numbers")
        self._next = 0

    @property
    def left(self) -> int:
        """How many numbers remain."""
        return len(self._values) - self._next

    def take(self, count: int, what: str) -> np.ndarray:
        """The next `count` numbers."""
        if count > self.left:
            raise InputError(
                f"the file is truncated: {what} needs {count:,} numbers, and {self.left:,} remain"
            )
        self._next += count
        return self._values[self._next - count : self._next]

    def whole(self, what: str, low: int = 0, high: float = 2**53) -> int:
        """The next number, which must be whole and in low..high."""
        value = float(self.take(1, what)[0])
        if not (value.is_integer() and low <= value <= high):
            span = f"from {low} up" if high == 2**53 else f"in {low}..{high}"
            raise InputError(f"{what} is {value:g}; it must be a whole number {span}")
        return int(value)

    def finish(self) -> None:
        """Refuse numbers that nothing accounts for."""
        if self.left:
            raise InputError(
                f"{self.left:,} numbers are left over; the declared sizes are too small"
            )


def _numbers_in(text: str) -> np.ndarray:
    try:
        return np.loadtxt([text.replace("\n", " ")], comments=None, ndmin=1)
    except ValueError:
        raise InputError(f"expected a number, found {_first_word(text)!r}") from None


def _first_word(text: str) -> str:
    for word in text.split():
        try:
            float(word)
        except ValueError:
            return word[:40]
    return "a stray character"
