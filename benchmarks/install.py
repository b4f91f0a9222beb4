"""What a base install adds to an environment that has only ipykernel."""

from importlib.metadata import Distribution, distributions

from benchmarks.peers import REQUIREMENTS, python_of
from benchmarks.report import Row, show


def install(url: str, rounds: int) -> list[Row]:
    base = _packages("ipykernel")
    added = {
        name: {key: package for key, package in _packages(name).items() if key not in base}
        for name in REQUIREMENTS
        if name != "ipykernel"
    }
    sizes = {name: sum(map(_megabytes, packages.values())) for name, packages in added.items()}
    ours = {name: _megabytes(package) for name, package in added["kaji-nb"].items()}
    compiled = sum(map(_bytecode, added["kaji-nb"].values()))
    show("Packages over ipykernel", {name: len(packages) for name, packages in added.items()})
    show("Their files, MB", sizes | {"kaji-nb, with the bytecode that pip adds": sizes["kaji-nb"] + compiled})
    show("The heaviest of kaji-nb's, MB", dict(sorted(ours.items(), key=lambda item: -item[1])[:8]))
    return [
        Row("Base install over ipykernel", len(ours), 45, "packages"),
        Row("Base install over ipykernel, without bytecode", sizes["kaji-nb"], 100, "MB"),
    ]


def _packages(environment: str) -> dict[str, Distribution]:
    folder = python_of(environment).parent.parent
    site = next(folder.glob("[Ll]ib/**/site-packages"))
    return {package.name.lower(): package for package in distributions(path=[str(site)])}


def _megabytes(package: Distribution) -> float:
    return sum(file.locate().stat().st_size for file in package.files if file.suffix != ".pyc") / 1e6


def _bytecode(package: Distribution) -> float:
    sources = (file.locate() for file in package.files if file.suffix == ".py")
    return (
        sum(each.stat().st_size for s in sources for each in s.parent.glob(f"__pycache__/{s.stem}.*")) / 1e6
    )
