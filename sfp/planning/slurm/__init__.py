"""Running the workflow's jobs on Slurm, under the limits that sites set.

`executor` is the one class that Snakemake sees. It turns each job into a request, and `tracker`
takes that request from its submission to a verdict. No other file here knows about Snakemake.
"""
