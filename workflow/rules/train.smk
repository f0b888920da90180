# One rule for every method and stage. A job holds one run, or many small ones, and waits for the
# jobs that hold their parents. Evaluation on each domain happens inside, as training goes.
# No study or rule of a user's can have a name with a dot.
TRAINING_RULES = {"train": "train", "heads": "train.heads", "features": "train.features"}


def training_threads(wildcards):
    job = JOBS.training[wildcards.name]
    return CONFIG.compute.threads * (len(job.runs) if on_one_machine() else job.workers)


for kind, title in TRAINING_RULES.items():

    rule:
        name:
            title
        input:
            lambda w: JOBS.training[w.name].inputs,
        output:
            touch(f"results/jobs/train/{{name}}.{kind}"),
        log:
            f"results/logs/{'features' if kind == 'features' else 'train'}/{{name}}.log",
        threads: max(4, CONFIG.compute.threads) if kind == "features" else training_threads
        resources:
            **({} if kind == "heads" else CONFIG.cluster.gpu_resources()),
            mem_mb=lambda w, attempt: JOBS.job_memory(w.name, attempt),
            runtime=lambda w, attempt: JOBS.job_minutes(w.name, attempt),
        shell:
            "{SFP} job {rule} {FROZEN} {threads} results/jobs/train/{wildcards.name}.json"
            " 2>&1 >>{log} | tee -a {log}"
