"""Install mrf_recon from this clone, and keep the OpenCV that this Python already has.

    python tools/install.py [EXTRA ...]

OpenCV comes under four package names, and from conda and Linux distributions. All of them own the
folder `cv2`, and pip does not know that they stand in for each other. A plain `pip install .`
would therefore write `opencv-python-headless` over yours.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from importlib import metadata, util
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OUR_OPENCV = "opencv-python-headless"
OPENCV_PACKAGES = (
    "opencv-python",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
    OUR_OPENCV,
)


def requirements(extras: list[str]) -> list[str]:
    """What the project needs with these extras, one of which may stand for others."""
    needed = list(PROJECT["dependencies"])
    for extra in extras:
        for requirement in PROJECT["optional-dependencies"][extra]:
            nested = re.fullmatch(rf"{PROJECT['name']}\[(.*)\]", requirement)
            needed += requirements(nested[1].split(",")) if nested else [requirement]
    return list(dict.fromkeys(needed))


def installed_opencv() -> dict[str, str]:
    """The version of each OpenCV package that pip knows of here."""
    versions = {}
    for name in OPENCV_PACKAGES:
        for package in metadata.distributions(name=name):
            versions.setdefault(name, package.version)
    return versions


def keeping_opencv(needed: list[str], installed: dict[str, str]) -> list[str]:
    """The requirements, with the user's OpenCV in place of ours.

    It is pinned, not left out, so that pip chooses a NumPy that it works with.
    """
    (ours,) = (requirement for requirement in needed if requirement.startswith(OUR_OPENCV))
    oldest = ours.partition(">=")[2]
    for name, version in installed.items():
        if _numbers(version) < _numbers(oldest)[: len(_numbers(version))]:
            sys.exit(
                f"Nothing was installed: {name} {version} is built for NumPy 1, and mrf_recon "
                f'needs NumPy 2. First run pip install "{name}>={oldest},<5", which keeps the '
                "BOW classes, or give mrf_recon a virtual environment of its own."
            )
    pinned = [f"{name}=={version}" for name, version in installed.items()]
    return [requirement for requirement in needed if requirement != ours] + pinned


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def pip_install(*arguments: str) -> None:
    if code := subprocess.call([sys.executable, "-m", "pip", "install", *arguments]):
        sys.exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    valid = PROJECT["optional-dependencies"]
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help=", ".join(valid))
    parser.add_argument(
        "--lowest", action="store_true", help="the lowest declared version of each dependency"
    )
    options = parser.parse_args()
    if unknown := set(options.extras) - set(valid):
        parser.error(f"unknown extra {unknown.pop()!r}; valid: {', '.join(valid)}")
    needed = requirements(options.extras)
    if util.find_spec("cv2"):
        needed = keeping_opencv(needed, installed_opencv())
    if options.lowest:
        needed = [requirement.replace(">=", "==") for requirement in needed]
    pip_install(*needed)
    pip_install("--no-deps", str(ROOT))


if __name__ == "__main__":
    main()
