# From the checkout: conda env create -f environment.yml && conda activate mtlsim
name: mtlsim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  # conda-forge has no Snakemake, so pip installs the same pinned versions as `make` does.
  - pip:
      - --constraint constraints.txt
      - --editable .
