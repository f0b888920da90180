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
        inputs("sample", "results/data/{name}", JOBS.source_of_sample),
    output:
        directory("results/data/{name}"),
    log:
        "results/logs/data/{name}.log",
    wildcard_constraints:
        name=r"sample\.[^/]+",
    resources:
        **cpu_job(4000, 30),
    shell:
        "{SFP} job sample {FROZEN} {wildcards.name} 2>&1 | tee {log}"
