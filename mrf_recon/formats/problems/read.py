"""Read an MRF from any of the supported formats."""

import logging
import re
from pathlib import Path

from mrf_recon._utils.files import PathLike
from mrf_recon._utils.settings import unknown
from mrf_recon.errors import InputError
from mrf_recon.formats.files import PACKED, read_text, suffix_of, unpacked_name
from mrf_recon.formats.problems.dd import parse_dd
from mrf_recon.formats.problems.evidence import parse_evidence
from mrf_recon.formats.problems.layouts import LAYOUTS
from mrf_recon.formats.problems.qaplib import parse_qaplib
from mrf_recon.formats.problems.uai import PREAMBLE, parse_uai
from mrf_recon.inference.mrf import MRF

_OTHERS = {
    ".wcsp": "toulbar2's WCSP", ".cfn": "toulbar2's CFN", ".wcnf": "weighted MaxSAT",
    ".cnf": "DIMACS CNF", ".bif": "BIF", ".xmlbif": "XMLBIF", ".lp": "LP", ".mps": "MPS",
    ".fg": "libDAI's factor graph", ".evid": "UAI evidence",
}  # fmt: skip


def read_mrf(path: PathLike, evidence: PathLike | bool = True, *, layout: str | None = None) -> MRF:
    """Read a UAI, LG, QAPLIB or .dd file, told apart by its suffix or else its contents.

    `evidence` is a UAI evidence file. By default it is the one beside the model, such as
    `model.uai.evid`, if there is one; False leaves that out.

    `layout` is the order of a UAI table's entries: "standard", or as "pgmpy" or "pyagrum" writes
    them. By default the file must show which, wherever that matters.

    >>> mrf_recon.solve(mrf_recon.read_mrf("nug30.dat"), {"time_limit": 10})
    """
    if layout is not None and (layout := str(layout).lower()) not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    file = Path(path)
    text, suffix = read_text(file, errors="replace"), suffix_of(file)
    is_uai = suffix in (".uai", ".lg") or (suffix != ".dd" and PREAMBLE.search(text[:10_000]))
    try:
        if suffix in _OTHERS:
            raise InputError(
                f"this is the {_OTHERS[suffix]} format; give a UAI, QAPLIB or .dd model"
            )
        if not isinstance(evidence, bool) and not is_uai:
            raise InputError("evidence applies only to a UAI model")
        if layout is not None and not is_uai:
            raise InputError("a layout applies only to a UAI model")
        if is_uai:
            mrf = parse_uai(text, logarithms=suffix == ".lg", layout=layout)
        elif suffix == ".dd" or re.search(r"^[ \t]*p[ \t]+\d", text, re.MULTILINE | re.IGNORECASE):
            return parse_dd(text)
        else:
            return parse_qaplib(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not (source := evidence_beside(file) if evidence is True else evidence):
        return mrf
    text = read_text(Path(source), errors="replace")
    try:
        seen = parse_evidence(text, mrf.label_sizes)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    logging.getLogger("mrf_recon").info("evidence on %d variables from %s", len(seen), source)
    return mrf.given(seen)


def evidence_beside(model: Path) -> Path | None:
    """The evidence file that is named after a model, in any letter case."""
    plain = unpacked_name(model)
    for name in (plain.name, model.name, plain.stem):
        wanted = {f"{name}.evid{packed}".casefold() for packed in ("", *PACKED)}
        found = sorted(
            path
            for path in model.parent.glob("*.[eE][vV][iI][dD]*")
            if path.name.casefold() in wanted
        )
        exact = [path for path in found if path.name.startswith(name)]
        if found:
            return (exact or found)[0]
    return None
