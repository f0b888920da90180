# The built-in datasets, and what is made from any dataset. A folder's name ends in a hash.

RECIPES = PLAN.recipes()


# Editing this shell line would build every dataset again, in every project.
rule build_recipe:
    """Build a dataset that the config defines."""
    input:
        inputs_from(JOBS.recipe_inputs),
    output:
        directory("results/data/{folder}"),
    log:
        "results/logs/data/{folder}.log",
    wildcard_constraints:
        folder=any_of(RECIPES),
    threads: lambda wildcards: job_resources.build_threads(RECIPES[wildcards.folder])
    resources:
        mem_mb=lambda wildcards, attempt: job_resources.build_megabytes(
            RECIPES[wildcards.folder], attempt
        ),
        runtime=minutes(90),
    shell:
        "{SFP} job build {FROZEN} {output} {threads} 2>&1 | tee {log}"


rule shrink_dataset:
    """Take a few of a dataset's images, for a rehearsal."""
    input:
        inputs_from(JOBS.sample_inputs),
    output:
        directory("results/data/{folder}"),
    log:
        "results/logs/data/{folder}.log",
    wildcard_constraints:
        folder=f"{re.escape(rehearsal.SAMPLE)}[^/]+",
    resources:
        mem_mb=megabytes(4000),
        runtime=minutes(30),
    params:
        made_from=digest_from(DIGESTS.sample),
    shell:
        "{SFP} job sample {FROZEN} {wildcards.folder:q} 2>&1 | tee {log:q}"


rule card:
    """Describe a dataset: its counts, its bias, and any image that is in two splits."""
    input:
        sealed_inputs_from(JOBS.card_inputs, "card"),
    output:
        directory("results/cards/{folder}"),
    log:
        "results/logs/cards/{folder}.log",
    wildcard_constraints:
        folder="[^/]+",
    resources:
        mem_mb=megabytes(4000),
        runtime=minutes(30),
    params:
        made_from=digest_from(DIGESTS.card),
        code=code_of(job_code.card),
    shell:
        "{SFP} job card {FROZEN} {wildcards.folder:q} --seal {output:q} 2>&1 | tee {log:q}"


rule check:
    """Refuse an experiment whose dataset lacks what its methods or its figures need."""
    input:
        sealed_inputs_from(JOBS.check_inputs, "check"),
    output:
        "results/{study}/checks/{name}",
    log:
        "results/logs/{study}/checks/{name}.log",
    priority: 10  # so that a missing column stops the study before its runs start
    localrule: True
    params:
        made_from=digest_from(DIGESTS.check),
        code=code_of(job_code.check),
    shell:
        "{SFP} job check {FROZEN} {wildcards.study} {wildcards.name}"
        " --seal {output:q} 2>&1 | tee {log:q}"
