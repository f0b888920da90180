# From raw data to every figure. `snakemake --list-target-rules` lists what can be asked for.
import sfp


include: sfp.workflow()


rule all:
    default_target: True
    input:
        default_study,


# Your own datasets go below, a rule each:
#
# rule pets:
#     input: "raw/pets/manifest.csv"
#     output: dataset("pets")
#     shell: "{SFP} pack {input:q} {output:q} --size 64"
