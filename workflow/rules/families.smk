# Included once a rule of the user's has an output such as dataset("shapes_{bias}").
# sfp/planning/dataset_rules.py says why it is needed.


rule copy_family_member:
    """Put a member of a family of datasets into the folder that planning expects."""
    input:
        lambda wildcards: str(PREPARATION.dataset_rules.before_copying(wildcards.folder)),
    output:
        directory("results/data/{folder}"),
    log:
        "results/logs/data/{folder}.log",
    wildcard_constraints:
        # Any folder that build_recipe and shrink_dataset do not make.
        folder=f"(?!{any_of([*RECIPES, rehearsal.SAMPLE])})[^/]+-[0-9a-f]+",
    localrule: True
    shell:
        "cp -R {input:q} {output:q} 2>&1 | tee {log:q}"
