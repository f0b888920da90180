for study in CONFIG.studies:

    rule:
        name:
            study
        input:
            target(JOBS.study_targets, study),

    # Builds and checks all of the study's data, and books no GPU.
    rule:
        name:
            f"{study}.data"
        input:
            target(JOBS.data_targets, study),

    # Draws whatever has finished, and trains nothing.
    rule:
        name:
            f"{study}.partial"
        localrule: True
        params:
            study=study,
        shell:
            "{SFP} job partial {FROZEN} {params.study}"

    # It declares no output, so that Snakemake never deletes committed results.
    rule:
        name:
            f"{study}.reference"
        input:
            target(JOBS.study_targets, study),
        localrule: True
        params:
            study=study,
        shell:
            "{SFP} job reference {FROZEN} {params.study}"

    for experiment in CONFIG.studies[study].experiments:

        rule:
            name:
                f"{study}.{experiment}"
            input:
                target(JOBS.experiment_targets, study, experiment),


# The whole study, shrunk, into results/STUDY/rehearsal/.
for study in REHEARSABLE:

    rule:
        name:
            f"{study}.rehearsal"
        input:
            target(JOBS.study_targets, study + rehearsal.SUFFIX),


rule redraw:
    localrule: True
    shell:
        "{SFP} job redraw {FROZEN}"
