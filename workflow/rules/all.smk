# From raw data to every figure. `snakemake --list-target-rules` lists what can be asked for.


include: "internals.smk"
include: "common.smk"
include: "slurm.smk"
include: "download.smk"
include: "datasets.smk"
include: "train.smk"
include: "evaluate.smk"
include: "targets.smk"
