# From the repository root:  conda env create -f envs/environment.yaml
# Then, with it active:      pip install .
# For a GPU, replace pytorch-cpu with pytorch-gpu.
name: sfp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu>=2.9
  - torchvision>=0.24
