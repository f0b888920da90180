# From runs to figures, tables and the report. What takes seconds stays off the queue.
#
# Snakemake makes an output again when one of its params changes. `made_from` is a digest of its
# settings and its inputs' content, and `code` is one of all the code that its job can run.


rule collect:
    """Reduce an experiment's runs to the few small files that figures and tables read."""
    input:
        sealed_inputs_from(JOBS.collect_inputs, "collect"),
    output:
        directory("results/{study}/experiments/{name}"),
    log:
        "results/logs/{study}/experiments/{name}.log",
    resources:
        mem_mb=megabytes(4000),
        runtime=minutes(20),
        label=experiment_label,
    params:
        made_from=digest_from(DIGESTS.collect),
        code=code_of(job_code.collect),
    shell:
        "{SFP} job collect {FROZEN} {wildcards.study} {wildcards.name}"
        " --seal {output:q} 2>&1 | tee {log:q}"


rule shortcut:
    """Audit an experiment's ERM, and set its ID images beside its OOD images."""
    input:
        sealed_inputs_from(JOBS.shortcut_inputs, "shortcut"),
    output:
        directory("results/{study}/shortcuts/{name}"),
    log:
        "results/logs/{study}/shortcuts/{name}.log",
    threads: 4
    resources:
        mem_mb=megabytes(8000),
        runtime=minutes(60),
        label=experiment_label,
    params:
        made_from=digest_from(DIGESTS.shortcut),
        code=code_of(job_code.shortcut),
    shell:
        "{SFP} job shortcut {FROZEN} {wildcards.study} {wildcards.name}"
        " --seal {output:q} 2>&1 | tee {log:q}"


rule figure:
    """Draw a figure, and write its numbers, its caption and the LaTeX that includes it."""
    input:
        sealed_inputs_from(JOBS.figure_inputs, "figure"),
    output:
        png=in_report("results/{study}/figures/{name}.png", "Figures", "../report/figure.rst"),
        pdf=in_report("results/{study}/figures/{name}.pdf", "Figures", "../report/figure.rst"),
        csv=in_report("results/{study}/figures/{name}.csv", "Figures", "../report/figure.rst"),
        caption="results/{study}/figures/{name}.caption.txt",
        tex="results/{study}/figures/{name}.tex",
    log:
        "results/logs/{study}/figures/{name}.log",
    localrule: True
    params:
        made_from=digest_from(DIGESTS.figure),
        code=code_of(job_code.figure),
        caption=caption_as_rst,
    shell:
        "{SFP} job figure {FROZEN} {wildcards.study} {wildcards.name}"
        " --seal {output:q} 2>&1 | tee {log:q}"


rule table:
    """Write a table as Markdown, as LaTeX and as numbers."""
    input:
        sealed_inputs_from(JOBS.table_inputs, "table"),
    output:
        md=in_report("results/{study}/tables/{name}.md", "Tables"),
        tex=in_report("results/{study}/tables/{name}.tex", "Tables"),
        csv=in_report("results/{study}/tables/{name}.csv", "Tables"),
    log:
        "results/logs/{study}/tables/{name}.log",
    localrule: True
    params:
        made_from=digest_from(DIGESTS.table),
        code=code_of(job_code.table),
    shell:
        "{SFP} job table {FROZEN} {wildcards.study} {wildcards.name}"
        " --seal {output:q} 2>&1 | tee {log:q}"


rule summary:
    """List a study's test figures and its runs."""
    input:
        sealed_inputs_from(JOBS.summary_inputs, "summary"),
    output:
        "results/{study}/summary.csv",
        "results/{study}/summary.txt",
        "results/{study}/runs.csv",
    log:
        "results/logs/{study}/summary.log",
    localrule: True
    params:
        made_from=digest_from(DIGESTS.summary),
        code=code_of(job_code.summary),
    shell:
        "{SFP} job summary {FROZEN} {wildcards.study} --seal {output:q} 2>&1 | tee {log:q}"


rule report:
    """Put everything of a study on one page that opens offline."""
    input:
        sealed_inputs_from(JOBS.report_inputs, "report"),
    output:
        report("results/{study}/report.html", category="Reports", labels={"study": "{study}"}),
    log:
        "results/logs/{study}/report.log",
    localrule: True
    params:
        made_from=digest_from(DIGESTS.report),
        code=code_of(job_code.report),
    shell:
        "{SFP} job report {FROZEN} {wildcards.study} --seal {output:q} 2>&1 | tee {log:q}"
