# All that is made from datasets and runs. sfp/planning/outputs.py says which files each rule
# writes, and when they are stale.
INPUTS = {
    "card": lambda name: f"results/data/{name}",
    "check": JOBS.data_of,
    "collect": lambda study, name: [f"results/{study}/checks/{name}", *JOBS.markers(study, name)],
    "shortcut": lambda study, name: JOBS.collected(study, [name]),
    "figure": partial(JOBS.view_inputs, "figures"),
    "table": partial(JOBS.view_inputs, "tables"),
    "summary": JOBS.collected,
    "report": JOBS.report_inputs,
}
# Megabytes and minutes. The other rules take seconds, so they stay off the queue.
QUEUED = {"card": (4000, 30), "collect": (4000, 20), "shortcut": (8000, 60)}

for kind, paths in INPUTS.items():
    files = [f"results/{pattern}" for pattern in FILES[kind]]

    rule:
        name:
            kind
        input:
            inputs(kind, files[0], paths),
        output:
            [directory(file) if kind in QUEUED else file for file in files],
        log:
            str(Path("results/logs", FILES[kind][0]).with_suffix(".log")),
        # A check is first in line, so that a missing column stops the study before its runs start.
        priority: 10 if kind == "check" else 0
        localrule: kind not in QUEUED
        threads: 4 if kind == "shortcut" else 1
        resources:
            **(cpu_job(*QUEUED[kind]) if kind in QUEUED else {}),
        params:
            names=lambda wildcards: list(wildcards),
        shell:
            "{SFP} job {rule} {FROZEN} {params.names} 2>&1 | tee {log}"
