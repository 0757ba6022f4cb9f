# `make env` builds .venv/ from this file. pyproject.toml lists the same packages for pip.
name: portbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pytorch>=2.10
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
  - papermill>=2.6
  - pillow>=10.1
  - pycocotools
  - pydantic>=2
  - pyyaml
  - rapidfuzz
  - safetensors
  - setuptools
  - timm
  - tqdm
  - typer
  # pip adds what conda-forge lacks or has too old: chardet, onnxscript, import-linter and uv.
  # To explore, test and lint.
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
