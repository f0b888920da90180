# The whole workflow, which a project's Snakefile includes.
#
#   fetch -> build_recipe, or a rule of the user's -> card, check
#                                                  -> train, or compute_features -> train_heads
#   collect -> figure, table, summary, shortcut -> report
#
# We decline two of the hints of `snakemake --lint`:
# - A conda environment for each rule. Every job runs the package that planned it.
# - Passing SFP and FROZEN as params. Snakemake would then run every job again whenever Python
#   moved or any key of the config changed.
from snakemake.utils import min_version

min_version("9.27")


include: "internals.smk"
include: "common.smk"
include: "slurm.smk"
include: "download.smk"
include: "datasets.smk"
include: "train.smk"
include: "evaluate.smk"
include: "targets.smk"
