# Chooses among a sweep's points, and turns the runs' counts into the small tables that figures read.
rule collect:
    input:
        "results/{study}/checks/{name}",
        inputs("collect", "results/{study}/experiments/{name}", JOBS.markers),
    output:
        directory("results/{study}/experiments/{name}"),
    log:
        "results/logs/{study}/experiments/{name}.log",
    resources:
        **cpu_job(4000, 20),
    shell:
        "{SFP} job collect {FROZEN} {wildcards.study} {wildcards.name} {output} 2>&1 | tee {log}"


rule shortcut:
    input:
        "results/{study}/experiments/{name}",
        inputs("shortcut", "results/{study}/shortcuts/{name}", lambda study, name: []),
    output:
        directory("results/{study}/shortcuts/{name}"),
    log:
        "results/logs/{study}/shortcuts/{name}.log",
    threads: 4
    resources:
        **cpu_job(8000, 60),
    shell:
        "{SFP} job shortcut {FROZEN} {wildcards.study} {wildcards.name} {output} 2>&1 | tee {log}"
