# `make env` builds .venv/ from this file. pyproject.toml lists the same packages for pip.
name: portbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pytorch>=2.10
  - torchvision>=0.25
  - beautifulsoup4>=4.14
  - filelock>=3.25
  - ipykernel>=6.30
  - ipywidgets>=8.1.2
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numpy>=1.26
  - onnx>=1.17
  - onnxruntime>=1.20
  - papermill>=2.6
  - pillow>=10.1
  - pycocotools>=2.0.8
  - pydantic>=2.7
  - pyyaml>=6.0.1
  - rapidfuzz>=3
  - safetensors>=0.4.3
  - setuptools>=70
  - timm>=1.0.11
  - tqdm>=4.66
  - typer>=0.19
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
