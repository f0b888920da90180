# All that we use of Snakemake beyond its documented interface. pyproject.toml holds it to the
# versions that these are tested with.
import logging


def is_main_process():
    """A cluster job parses the workflow again when it starts."""
    return workflow.is_main_process


def on_one_machine():
    """Snakemake knows its executor only after parsing, so this cannot be a constant."""
    return workflow.is_main_process and workflow.local_exec


def is_dry_run():
    return workflow.output_settings.dryrun


def force(paths):
    workflow.dag.forcefiles.update(paths)


def target_rules():
    return {job.rule.name for job in workflow.dag.targetjobs}


def outputs_to_make():
    return [str(path) for job in workflow.dag.needrun_jobs() for path in job.output]


def config_files():
    return workflow.config_settings.configfiles


def rule_that_makes(path):
    """What it runs, as text."""
    for rule in workflow.rules:
        if path in map(str, rule.output):
            given = [*rule.input, *rule.params]
            plain = [str(value) for value in given if not callable(value)]
            return repr([rule.shellcmd, rule.script, plain])


def keep_the_terminal_short():
    """Snakemake's log file still gets every line, as does the terminal under --verbose or -p."""
    if not (workflow.output_settings.verbose or workflow.output_settings.printshellcmds):
        for handler in logger.handlers:
            if isinstance(handler, logging.StreamHandler) and not hasattr(handler, "baseFilename"):
                handler.addFilter(lambda record: record.levelno >= logging.WARNING)
