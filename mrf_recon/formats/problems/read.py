"""Read an MRF from any of the supported formats."""

import re
from pathlib import Path

from mrf_recon._utils.files import PathLike
from mrf_recon.errors import InputError
from mrf_recon.formats.arrays import read_text
from mrf_recon.formats.problems.dd import parse_dd
from mrf_recon.formats.problems.qaplib import parse_qaplib
from mrf_recon.formats.problems.uai import PREAMBLE, parse_uai
from mrf_recon.inference.mrf import MRF


def read_mrf(path: PathLike) -> MRF:
    """Read a UAI, QAPLIB or .dd file, told apart by its suffix or else its contents."""
    file = Path(path)
    text, suffix = read_text(file), file.suffix.lower()
    try:
        if suffix == ".uai" or (suffix != ".dd" and PREAMBLE.search(text[:10_000])):
            return parse_uai(text)
        if suffix == ".dd" or re.search(r"^[ \t]*p[ \t]+\d", text, re.MULTILINE | re.IGNORECASE):
            return parse_dd(text)
        return parse_qaplib(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
