# These take seconds, so they stay off the queue.


rule figure:
    input:
        lambda w: checked(JOBS.view_inputs, w.study, "figures", w.name),
    output:
        multiext("results/{study}/figures/{name}", ".pdf", ".png", ".csv"),
    log:
        "results/logs/{study}/figures/{name}.log",
    localrule: True
    params:
        settings=lambda w: fingerprint(CONFIG.studies[w.study].figures[w.name], CONFIG.style),
    shell:
        "{SFP} job figure {FROZEN} {wildcards.study} {wildcards.name} 2>&1 | tee {log}"


rule table:
    input:
        lambda w: checked(JOBS.view_inputs, w.study, "tables", w.name),
    output:
        multiext("results/{study}/tables/{name}", ".tex", ".md", ".csv"),
    log:
        "results/logs/{study}/tables/{name}.log",
    localrule: True
    params:
        settings=lambda w: fingerprint(
            CONFIG.studies[w.study].tables[w.name], CONFIG.studies[w.study].scale, CONFIG.style.names
        ),
    shell:
        "{SFP} job table {FROZEN} {wildcards.study} {wildcards.name} 2>&1 | tee {log}"


rule summary:
    input:
        lambda w: JOBS.collected(w.study, CONFIG.studies[w.study].experiments),
    output:
        "results/{study}/summary.csv",
        "results/{study}/summary.txt",
        "results/{study}/runs.csv",
    log:
        "results/logs/{study}/summary.log",
    localrule: True
    shell:
        "{SFP} job summary {FROZEN} {wildcards.study} 2>&1 | tee {log}"


rule report:
    input:
        lambda w: JOBS.report_inputs(w.study),
    output:
        "results/{study}/report.html",
    log:
        "results/logs/{study}/report.log",
    localrule: True
    params:
        settings=lambda w: fingerprint(CONFIG.studies[w.study]),
    shell:
        "{SFP} job report {FROZEN} {wildcards.study} 2>&1 | tee {log}"
