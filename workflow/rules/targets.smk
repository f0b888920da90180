# The names to ask for. They come from the config, so these few are made in loops.

# STUDY, STUDY.data, STUDY.rehearsal, STUDY.figures, and STUDY.NAME for each part of a study.
for target_name, target in TARGETS.items():

    rule:
        name:
            target_name
        input:
            files_of(target),


# The rest declare no output, so that they always run, and never delete committed results.
for study_name in CONFIG.studies:

    rule:
        name:
            f"{study_name}.partial"
        log:
            f"results/logs/{study_name}/partial.log",
        localrule: True
        params:
            study=study_name,
        shell:
            "{SFP} job partial {FROZEN} {params.study} 2>&1 | tee {log:q}"

    rule:
        name:
            f"{study_name}.reference"
        input:
            files_of(TARGETS[study_name]),
        log:
            f"results/logs/{study_name}/reference.log",
        localrule: True
        params:
            study=study_name,
        shell:
            "{SFP} job reference {FROZEN} {params.study} 2>&1 | tee {log:q}"

    if f"{study_name}.redraw" not in TARGETS:  # an experiment may have that name

        rule:
            name:
                f"{study_name}.redraw"
            log:
                f"results/logs/{study_name}/redraw.log",
            localrule: True
            params:
                study=study_name,
            shell:
                "{SFP} job redraw {FROZEN} {params.study} 2>&1 | tee {log:q}"


rule redraw:
    log:
        "results/logs/redraw.log",
    localrule: True
    shell:
        "{SFP} job redraw {FROZEN} 2>&1 | tee {log:q}"
