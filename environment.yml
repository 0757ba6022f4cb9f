# `make env` builds .venv/ from this file. pyproject.toml lists the same packages for pip.
name: portbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pytorch>=2.10,<2.15
  - torchvision
  - beautifulsoup4>=4.13
  - filelock>=3.25
  - ipykernel
  - ipywidgets>=8
  - jinja2
  - matplotlib-base
  - numpy
  - onnx
  - onnxruntime
  - onnxscript
  - papermill>=2.6
  - pillow>=10.1
  - pycocotools
  - pydantic>=2
  - pyyaml
  - rapidfuzz
  - safetensors
  - timm
  - tqdm
  - typer
  # To explore, test and lint. pip adds import-linter, which conda-forge lacks.
  - hatchling
  - hypothesis
  - jupyterlab
  - mypy
  - nbval
  - pytest
  - pytest-xdist
  - ruff
  - selenium
  - transformers
  - types-pyyaml
