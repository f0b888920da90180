ESTIMATED = {
    "mem_mb": lambda w, attempt: JOBS.job_memory(w.name, attempt),
    "runtime": lambda w, attempt: JOBS.job_minutes(w.name, attempt),
}


def training_threads(wildcards):
    job = JOBS.training[wildcards.name]
    return CONFIG.compute.threads * (len(job.runs) if on_one_machine() else job.workers)


# One rule for every method and stage. A job holds one run, or many small ones, and waits for the
# jobs that hold their parents. Evaluation on each domain happens inside, as training goes.
rule train:
    input:
        lambda w: JOBS.training[w.name].inputs,
    output:
        touch("results/jobs/train/{name}.train"),
    log:
        "results/logs/train/{name}.log",
    threads: training_threads
    resources:
        **JOBS.gpu_request(),
        **ESTIMATED,
    shell:
        "{SFP} job train {FROZEN} {threads} results/jobs/train/{wildcards.name}.json"
        " 2>&1 >>{log} | tee -a {log}"


# Heads on stored features book no GPU. No study or rule of a user's can have a name with a dot.
rule:
    name:
        "train.heads"
    input:
        lambda w: JOBS.training[w.name].inputs,
    output:
        touch("results/jobs/train/{name}.heads"),
    log:
        "results/logs/train/{name}.log",
    threads: training_threads
    resources:
        **ESTIMATED,
    shell:
        "{SFP} job train {FROZEN} {threads} results/jobs/train/{wildcards.name}.json"
        " 2>&1 >>{log} | tee -a {log}"


rule:
    name:
        "train.features"
    input:
        lambda w: JOBS.training[w.name].inputs,
    output:
        touch("results/jobs/train/{name}.features"),
    log:
        "results/logs/features/{name}.log",
    threads: max(4, CONFIG.compute.threads)
    resources:
        **JOBS.gpu_request(),
        **ESTIMATED,
    shell:
        "{SFP} job features {FROZEN} {threads} results/jobs/train/{wildcards.name}.json"
        " 2>&1 | tee {log}"
