# What we use of Snakemake beyond its documented interface, apart from Slurm. pyproject.toml holds
# it to the versions that this is tested with.
import logging
from pathlib import Path

from snakemake.io import IOFile, Mtime, apply_wildcards

from sfp.planning.dag import MatchingRule


class SnakemakeDag:
    """Snakemake's graph of jobs. sfp/planning/dag.py describes each method."""

    def is_launch(self):
        # There is no executor under --report, --summary, --unlock and the like.
        has_executor = workflow.executor_plugin is not None
        return has_executor and not workflow.dryrun and not workflow.touch

    def on_one_machine(self):
        return on_one_machine()

    def rules_that_make(self, path):
        matching = []
        for each in workflow.rules:
            is_users = Path(each.snakefile).parent != RULES_FOLDER
            if is_users and any(output.match(str(path)) for output in each.output):
                matching.append(as_matching_rule(each, path))
        return matching

    def remembers(self, output):
        return workflow.persistence.metadata(IOFile(str(output))) is not None

    def force(self, outputs):
        workflow.dag.forcefiles.update(map(str, outputs))

    def notice(self, path):
        workflow.iocache.exists_local[str(path)] = True

    def treat_as_old(self, path):
        workflow.iocache.mtime[str(path)] = Mtime(local=0)


RULES_FOLDER = Path(workflow.current_basedir.get_path_or_uri(secret_free=True))


def as_matching_rule(users_rule, path):
    """Describe a rule of the user's, one of whose outputs matches this path."""
    wildcards = users_rule.get_wildcards(str(path))
    inputs = [str(value) for value in users_rule.input if not callable(value)]
    params = [str(value) for value in users_rule.params if not callable(value)]
    return MatchingRule(
        name=users_rule.name,
        # A digest of this text is stored with each dataset, so its form must stay as it is.
        definition=repr([users_rule.shellcmd, users_rule.script, inputs + params]),
        wildcards=wildcards,
        inputs=[Path(apply_wildcards(pattern, wildcards)) for pattern in inputs],
    )


def is_main_process():
    """Say whether this is the launch itself. A cluster job parses the workflow again."""
    return workflow.is_main_process


def on_one_machine():
    """Say whether jobs run here. Snakemake knows its executor only after parsing."""
    return workflow.is_main_process and workflow.local_exec


def is_dry_run():
    """Say whether --dry-run was given. Unlike the executor, this is known while parsing."""
    return workflow.output_settings.dryrun


def config_files():
    """List the files that --configfile named."""
    return [Path(path) for path in workflow.config_settings.configfiles]


def outputs_of(rule_name, wildcards):
    """List the outputs of one job."""
    outputs, _ = workflow.get_rule(rule_name).expand_output(dict(wildcards.items()))
    return [Path(path) for path in outputs]


def jobs_to_run():
    """List the jobs that Snakemake has chosen. There are none if it stopped before choosing."""
    return list(workflow.dag.needrun_jobs(exclude_finished=False)) if workflow.dag else []


def include_while_parsing(name):
    """Include one of our files from inside the user's Snakefile."""
    workflow.include(str(RULES_FOLDER / name))


def keep_the_terminal_short():
    """Print only warnings and errors, unless --verbose or -p is given. The log gets every line."""
    if workflow.output_settings.verbose or workflow.output_settings.printshellcmds:
        return
    for handler in logger.handlers:
        is_log_file = hasattr(handler, "baseFilename")
        if isinstance(handler, logging.StreamHandler) and not is_log_file:
            handler.addFilter(lambda record: record.levelno >= logging.WARNING)
