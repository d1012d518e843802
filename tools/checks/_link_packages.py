"""Hard-linking the packages of this environment into a new one, because unpacking PyTorch again takes minutes."""

import os
import sysconfig
from collections.abc import Iterable
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def find_required_packages(requirements: Iterable[str]) -> list[metadata.Distribution]:
    """Return the installed closure of `requirements`, and no more, so that an undeclared dependency still fails."""
    packages: dict[str, metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    pending = [Requirement(line) for line in requirements]
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        packages[name] = package
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                dependencies = map(Requirement, package.requires or ())
                pending += [each for each in dependencies if not each.marker or each.marker.evaluate({"extra": extra})]
    return list(packages.values())


def link_packages(requirements: Iterable[str], site_packages: Path) -> None:
    """Link the required packages into `site_packages`. Removing or replacing one there keeps the original."""
    source_directory = Path(sysconfig.get_path("purelib"))
    if source_directory.stat().st_dev != site_packages.stat().st_dev:  # links do not cross file systems
        return
    for package in find_required_packages(requirements):
        files = [Path(file) for file in package.files or ()]
        # Bytecode that Python wrote on import is not in the package's record.
        files += [Path(cache_from_source(file)) for file in files if file.suffix == ".py"]
        for file in files:
            source = source_directory / file
            target = site_packages / file
            if ".." not in file.parts and source.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                os.link(source, target)
