# These run on the submitting host, because compute nodes are often offline.


rule fetch:
    output:
        "results/raw/{name}.json",
    log:
        "results/logs/fetch/{name}.log",
    localrule: True
    params:
        data_dir=lambda w: JOBS.data_dir(w.name),
    shell:
        "{SFP} job fetch {FROZEN} {wildcards.name} {params.data_dir:q} 2>&1 | tee {log}"


rule weights:
    output:
        "results/weights/{name}.safetensors",
    log:
        "results/logs/weights/{name}.log",
    localrule: True
    shell:
        "{SFP} job weights {FROZEN} {wildcards.name} {output} 2>&1 | tee {log}"


def fetch_before_queueing(outputs):
    """So that a dead address costs no allocation. The rules above then find it all here."""
    for path in outputs:
        if path.parent == RESULTS / "raw":
            job = ["fetch", FROZEN, path.stem, JOBS.data_dir(path.stem)]
        elif path.parent == RESULTS / "weights":
            job = ["weights", FROZEN, path.stem, str(path)]
        else:
            continue
        if subprocess.run([*shlex.split(SFP), "job", *job]).returncode:
            raise WorkflowError("Nothing was queued, because of the error above.")
