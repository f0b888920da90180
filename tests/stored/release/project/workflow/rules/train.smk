def bundle(wildcards):
    with short_errors():
        return JOBS.bundle(wildcards.run, wildcards.marker)


# One rule for every method and stage: a run's inputs are the markers of its parent runs.
# Evaluation on each domain happens inside, as training goes.
rule train:
    input:
        lambda w: JOBS.training_inputs(bundle(w)),
    output:
        touch("results/runs/{run}/{marker}"),
    log:
        "results/logs/train/{run}-{marker}.log",
    wildcard_constraints:
        run="[^/]+",
        marker="done(-[0-9a-f]+)?",
    threads: lambda w: CONFIG.compute.threads * (1 if on_one_machine() else len(bundle(w)))
    resources:
        **JOBS.gpu_request(),
        mem_mb=lambda w, attempt: JOBS.training_memory(bundle(w), attempt),
        runtime=lambda w, attempt: JOBS.training_minutes(bundle(w), attempt),
    params:
        specs=lambda w: json.dumps([run.dump() for run in bundle(w)], sort_keys=True),
    shell:
        "{SFP} job train {FROZEN} {threads} {params.specs:q} 2>&1 | tee {log}"
