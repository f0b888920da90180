# From raw data to every figure. `snakemake --list-target-rules` lists what can be asked for.

# Read and checked by common.smk, then frozen, so that editing it cannot change a queued job.
CONFIG_FILE = "config.yaml"


include: "workflow/rules/common.smk"
include: "workflow/rules/download.smk"
include: "workflow/rules/datasets.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        target(JOBS.study_targets, CONFIG.default_study),


# Your own datasets go below. docs/own-data.md has the rest.
#
# rule pets:
#     input: "raw/pets/manifest.csv"
#     output: dataset("pets")
#     shell: "{SFP} pack {input} {output} --size 64"
