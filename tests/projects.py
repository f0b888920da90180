"""A project folder in which tests run the real Snakemake."""

import contextlib
import re
from collections import Counter

import yaml

import sfp
from sfp.core.files import read_json
from sfp.planning.project import init_project, read_plan
from sfp.planning.yaml_files import overlaid, read_yaml
from sfp.store.freshness import all_stages_finished
from tests.helpers import run_command, sfp_says


class Project:
    """A folder from `sfp init`, in which nothing may be downloaded."""

    def __init__(self, folder):
        self.folder, self.results = folder, folder / "results"
        if not (folder / "Snakefile").exists():
            init_project(folder)
            self.edit({"download": False})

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
        self.write(overlaid(self.config, changes))

    def write(self, config):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def only(self, **studies):
        self.write(self.config | {"studies": studies, "default_study": next(iter(studies))})

    def add_rules(self, text):
        with (self.folder / "Snakefile").open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, *command, **options):
        return run_command(*command, cwd=self.folder, **options)

    def sfp(self, *arguments):
        """In this process, which is quicker."""
        with contextlib.chdir(self.folder):
            return sfp_says(*arguments)

    def snakemake(self, *arguments, **options):
        return self.run("snakemake", *arguments, "--cores", "2", **options)

    def planned(self, *arguments):
        """By dry run: the number of jobs of each rule, and the runs that would train."""
        output = self.snakemake(*arguments, "--dry-run")
        jobs = re.findall(
            r"^    output: (results/jobs/train/\S+)\.(?:train|heads)", output, re.MULTILINE
        )
        specs = [spec for job in jobs for spec in read_json(self.folder / f"{job}.json")["runs"]]
        runs = [sfp.RunSpec(**spec) for spec in specs]
        runs = [run.name[:-13] for run in runs if not all_stages_finished(run, self.results)]
        return Counter(re.findall(r"^(?:local)?rule (\S+):", output, re.MULTILINE)), sorted(runs)
