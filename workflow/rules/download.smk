# Raw data and pretrained weights. These run where Snakemake does, as compute nodes are often offline.
#
# A launch gets what is lacking before it chooses its jobs, so that a source that cannot be had
# leaves out its own experiments and no others: see sfp/planning/supplies.py. These rules then find
# it here. They do the work themselves if data_dir changes, or if their file is asked for.
#
# Editing a shell line here would run it again in every project, also where the source is long gone.


rule fetch:
    """Find or download a source, and record where it lies."""
    output:
        "results/raw/{name}.json",
    log:
        "results/logs/fetch/{name}.log",
    localrule: True
    params:
        data_dir=lambda wildcards: data_dir_for(PLAN, wildcards.name),
    shell:
        "{SFP} job fetch {FROZEN} {wildcards.name} {params.data_dir:q} 2>&1 | tee {log}"


rule weights:
    """Find or download pretrained weights."""
    output:
        "results/weights/{name}.safetensors",
    log:
        "results/logs/weights/{name}.log",
    localrule: True
    shell:
        "{SFP} job weights {FROZEN} {wildcards.name} {output} 2>&1 | tee {log}"
