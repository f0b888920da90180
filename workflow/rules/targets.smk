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


# These declare no output, so that Snakemake never deletes committed results.
for study, kind in itertools.product(CONFIG.studies, ("partial", "reference")):

    rule:
        name:
            f"{study}.{kind}"
        input:
            target(JOBS.study_targets, study) if kind == "reference" else [],
        localrule: True
        params:
            job=[kind, FROZEN, study],
        shell:
            "{SFP} job {params.job}"


rule redraw:
    localrule: True
    shell:
        "{SFP} job redraw {FROZEN}"
