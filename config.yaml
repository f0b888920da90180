# The site. Each study is a file in studies/, and docs/configuration.md describes every key.
# To change a few keys without editing a file:
#   snakemake STUDY --configfile mine.yaml      or      --config data_dir=DIR

data_dir: null # your copies of raw data; searched before anything is downloaded, never written
download: true
sources: {} # other addresses for raw data, as in {pacs: "https://HOST/PACS.zip"}
default_study: paper

# The only place where a Slurm site is described. Null leaves a choice to Slurm.
cluster:
  partition: null
  gpu_partition: null # for training, if it differs
  account: null
  qos: null
  gpu_model: null # such as a100
  gpu_flag: gpus # gres at sites that refuse --gpus; none to train on CPUs
  allow_cpu: false # train on the CPU when a GPU is there but cannot be used
  max_minutes: 2880 # the partition's time limit; longer runs resume in a new job
  constraint: null # also: gpu_constraint, exclude, sbatch_options, gpu_sbatch_options
  gpu_memory_gb: 16 # runs that may need more are named before the launch

# These change how runs are executed, not what they are.
compute:
  threads: 1 # for each run
  runs_per_job: null # null lets small runs share a job, by their estimated cost
  runs_per_gpu: 2 # at once, on one machine
  checkpoint_seconds: null # null is every minute, or less often for a large or slow checkpoint
  deterministic: false # refuse any operation that a GPU does not repeat exactly

style: {font_size: 8, column_width: 3.33, page_width: 7.0, dpi: 200}
