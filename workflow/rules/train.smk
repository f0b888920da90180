# Training, for every method and stage. A job holds one run or many small ones, and waits for the
# jobs that hold their earlier stages. Each domain is evaluated inside it, as training goes.
#
# The output is only a marker: see sfp/planning/training_jobs.py. What a job prints goes to its log,
# and its errors go to the terminal too.


rule train:
    """Train whole networks."""
    input:
        training_inputs,
    output:
        touch("results/jobs/train/{name}.train"),
    log:
        "results/logs/train/{name}.log",
    benchmark:
        "results/logs/benchmarks/{name}.train.tsv"
    threads: training_threads
    resources:
        **CONFIG.cluster.gpu_resources(),
        mem_mb=training_megabytes,
        runtime=training_minutes,
        label=training_label,
    shell:
        "{SFP} job train {FROZEN} {threads} results/jobs/train/{wildcards.name:q}.json"
        " 2>&1 >>{log:q} | tee -a {log:q}"


rule compute_features:
    """Pass a dataset through a frozen backbone, once for all the heads that use it."""
    input:
        training_inputs,
    output:
        touch("results/jobs/train/{name}.features"),
    log:
        "results/logs/features/{name}.log",
    benchmark:
        "results/logs/benchmarks/{name}.features.tsv"
    threads: job_resources.feature_threads(CONFIG)
    resources:
        **CONFIG.cluster.gpu_resources(),
        mem_mb=training_megabytes,
        runtime=training_minutes,
        label=training_label,
    shell:
        "{SFP} job features {FROZEN} {threads} results/jobs/train/{wildcards.name:q}.json"
        " 2>&1 >>{log:q} | tee -a {log:q}"


rule train_heads:
    """Train heads on stored features, which needs no GPU."""
    input:
        training_inputs,
    output:
        touch("results/jobs/train/{name}.heads"),
    log:
        "results/logs/train/{name}.log",
    benchmark:
        "results/logs/benchmarks/{name}.heads.tsv"
    threads: training_threads
    resources:
        mem_mb=training_megabytes,
        runtime=training_minutes,
        label=training_label,
    shell:
        "{SFP} job train {FROZEN} {threads} results/jobs/train/{wildcards.name:q}.json"
        " 2>&1 >>{log:q} | tee -a {log:q}"
