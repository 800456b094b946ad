name: paper
channels:
  - conda-forge
dependencies:
  - python=3.6
  - cudatoolkit=9.2
  - numba=0.51
  - numpy=1.19
  - pip
  - pip:
      - tabulate==0.8.7
prefix: /home/author/miniconda3/envs/paper
