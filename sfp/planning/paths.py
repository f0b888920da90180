"""The paths by which Snakemake knows our files. They match the outputs in workflow/rules/."""

from pathlib import Path

RESULTS = Path("results")
DATA = RESULTS / "data"


def source(name: str) -> str:
    """Return the record of where a source of raw data lies."""
    return f"results/raw/{name}.json"


def dataset(folder: str) -> str:
    """Return a dataset, given the name of its folder."""
    return f"results/data/{folder}"


def card(folder: str) -> str:
    """Return the card of a dataset."""
    return f"results/cards/{folder}"


def check(study: str, experiment: str) -> str:
    """Return the file that says that an experiment's dataset suits it."""
    return f"results/{study}/checks/{experiment}"


def collected(study: str, experiment: str) -> str:
    """Return the folder of an experiment's collected runs."""
    return f"results/{study}/experiments/{experiment}"


def shortcut(study: str, experiment: str) -> str:
    """Return the folder of an experiment's shortcut report."""
    return f"results/{study}/shortcuts/{experiment}"


def figure(study: str, name: str) -> str:
    """Return one file of a figure. The job that writes it writes the others too."""
    return f"results/{study}/figures/{name}.png"


def table(study: str, name: str) -> str:
    """Return one file of a table."""
    return f"results/{study}/tables/{name}.csv"


def summary(study: str) -> str:
    """Return one file of a study's summary."""
    return f"results/{study}/summary.csv"


def report(study: str) -> str:
    """Return a study's report."""
    return f"results/{study}/report.html"
