# Each target, with the function that lists its files and that function's arguments.
TARGETS = {}
for study, body in CONFIG.studies.items():
    TARGETS[study] = JOBS.study_targets, study
    TARGETS[f"{study}.data"] = JOBS.data_targets, study  # builds and checks, and books no GPU
    TARGETS[f"{study}.rehearsal"] = JOBS.study_targets, study + rehearsal.SUFFIX
    for experiment in body.experiments:  # one that is called rehearsal keeps its target
        TARGETS[f"{study}.{experiment}"] = JOBS.experiment_targets, study, experiment

for title, wanted in TARGETS.items():

    rule:
        name:
            title
        input:
            target(*wanted),


for study in CONFIG.studies:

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


rule redraw:
    localrule: True
    shell:
        "{SFP} job redraw {FROZEN}"
