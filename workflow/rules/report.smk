# These take seconds, so they stay off the queue.


rule figure:
    input:
        inputs("figure", "results/{study}/figures/{name}.png", partial(JOBS.view_inputs, "figures")),
    output:
        multiext("results/{study}/figures/{name}", ".pdf", ".png", ".csv"),
    log:
        "results/logs/{study}/figures/{name}.log",
    localrule: True
    shell:
        "{SFP} job figure {FROZEN} {wildcards.study} {wildcards.name} 2>&1 | tee {log}"


rule table:
    input:
        inputs("table", "results/{study}/tables/{name}.csv", partial(JOBS.view_inputs, "tables")),
    output:
        multiext("results/{study}/tables/{name}", ".tex", ".md", ".csv"),
    log:
        "results/logs/{study}/tables/{name}.log",
    localrule: True
    shell:
        "{SFP} job table {FROZEN} {wildcards.study} {wildcards.name} 2>&1 | tee {log}"


rule summary:
    input:
        inputs("summary", "results/{study}/summary.csv", JOBS.collected),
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
        inputs("report", "results/{study}/report.html", JOBS.report_inputs),
    output:
        "results/{study}/report.html",
    log:
        "results/logs/{study}/report.log",
    localrule: True
    shell:
        "{SFP} job report {FROZEN} {wildcards.study} 2>&1 | tee {log}"
