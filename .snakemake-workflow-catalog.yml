# For the Snakemake Workflow Catalog.
usage:
  mandatory-flags:
    desc: >-
      Install the package first (pip install .), and name a study: quick for a first look,
      paper_cpu for the paper's figures on two cores, or paper with --profile slurm on a cluster.
    flags: quick --cores 2
  software-stack-deployment:
    # Every rule runs in the environment that Snakemake itself runs in.
    conda: false
    apptainer: false
    apptainer+conda: false
  report: true
