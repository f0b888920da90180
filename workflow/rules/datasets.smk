RECIPES = PLAN.recipes()

# A rule for each kind of dataset. A folder's name holds the hash of its settings.
for builder in sorted({recipe.builder for recipe in RECIPES.values()}):

    rule:
        name:
            f"build_{builder}"
        input:
            lambda w: [f"results/raw/{source}.json" for source in RECIPES[w.folder].sources],
        output:
            directory("results/data/{folder}"),
        log:
            "results/logs/data/{folder}.log",
        wildcard_constraints:
            folder="|".join(name for name in RECIPES if RECIPES[name].builder == builder),
        threads: 1 if builder.endswith("mnist") else 8
        resources:
            **cpu_job(12000 if builder.endswith("object") else 4000, 90),
        shell:
            "{SFP} job build {FROZEN} {output} {threads} 2>&1 | tee {log}"


# A few of a dataset's images, for a rehearsal.
rule:
    name:
        "data.sample"
    input:
        inputs(
            "sample",
            "results/data/{name}",
            lambda name: f"results/data/{rehearsal.source_of_sample(name)}",
        ),
    output:
        directory("results/data/{name}"),
    log:
        "results/logs/data/{name}.log",
    wildcard_constraints:
        name=r"sample\.[^/]+",
    resources:
        **cpu_job(4000, 30),
    shell:
        "{SFP} job sample {FROZEN} {output} 2>&1 | tee {log}"


rule card:
    input:
        inputs("card", "results/cards/{name}", lambda name: f"results/data/{name}"),
    output:
        directory("results/cards/{name}"),
    log:
        "results/logs/cards/{name}.log",
    resources:
        **cpu_job(4000, 30),
    shell:
        "{SFP} job card {FROZEN} results/data/{wildcards.name} {output} 2>&1 | tee {log}"


# First in line, so that a missing column stops the study before its runs are submitted.
rule check:
    input:
        inputs("check", "results/{study}/checks/{name}", JOBS.data_of),
    output:
        touch("results/{study}/checks/{name}"),
    log:
        "results/logs/{study}/checks/{name}.log",
    priority: 10
    localrule: True
    shell:
        "{SFP} job check {FROZEN} {wildcards.study} {wildcards.name} 2>&1 | tee {log}"
