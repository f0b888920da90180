"""A project folder in which tests run the real Snakemake."""

import contextlib
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from sfp.core.files import read_json
from sfp.planning.new_project import init_project
from sfp.planning.project import read_plan
from sfp.planning.stale import LIST_JOBS_IN
from sfp.planning.yaml_files import read_yaml
from sfp.specs.merging import merged
from tests.helpers import run_command, sfp_says

SNAKEFILE = """import sfp

include: sfp.workflow()

rule all:
    default_target: True
    input: default_study
"""


class Project:
    """A folder from `sfp init`, in which nothing may be downloaded."""

    def __init__(self, folder):
        self.folder = folder
        if not (folder / "Snakefile").exists():
            init_project(folder)
            # In a checkout, `init` copies files that the user may have edited.
            (folder / "Snakefile").write_text(SNAKEFILE)
            self.write({"download": False, "default_study": "example"})

    @property
    def results(self):
        return self.folder / "results"

    @property
    def config(self):
        return read_yaml(self.folder / "config.yaml")

    @property
    def plan(self):
        with contextlib.chdir(self.folder):
            return read_plan()

    def add_study(self, name, text):
        (self.folder / "studies" / f"{name}.yaml").write_text(text)

    def edit(self, changes):
        """Merge changes into config.yaml."""
        self.write(merged(self.config, changes))

    def write(self, config):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def only(self, **studies):
        """Put these studies in config.yaml, and make the first the default."""
        self.write(self.config | {"studies": studies, "default_study": next(iter(studies))})

    def add_rules(self, text):
        with (self.folder / "Snakefile").open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, *command, **options):
        return run_command(*command, cwd=self.folder, **options)

    def sfp(self, *arguments):
        """Run `sfp` in this process, which is quicker."""
        with contextlib.chdir(self.folder):
            return sfp_says(*arguments)

    def snakemake(self, *arguments, **options):
        return self.run("snakemake", *arguments, "--cores", "2", **options)

    def dry_run(self, *arguments, env=None):
        """List the jobs of a dry run, each with its `rule`, its `outputs` and its `runs`."""
        with tempfile.TemporaryDirectory() as scratch:
            listing = Path(scratch, "jobs.json")
            self.snakemake(*arguments, "--dry-run", env={LIST_JOBS_IN: str(listing), **(env or {})})
            return read_json(listing)["jobs"]

    def planned(self, *arguments, env=None):
        """Return the number of jobs of each rule, and the runs to train without their hashes."""
        jobs = self.dry_run(*arguments, env=env)
        runs = {run for job in jobs for run in job["runs"]}
        slugs = [run.rpartition("-")[0] for run in runs]
        return Counter(job["rule"] for job in jobs), sorted(slugs)
