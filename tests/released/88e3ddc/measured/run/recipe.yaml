# Written by portbook. To repeat the run: portbook run recipe.yaml
# From project/r.yaml, when its keys had the digest 1cd60c9a760b54204cef1178912b6aa0.
# They were {"model": "'project/net.py:build'", "calibration": "'project/x.npy'", "cut": "['3']", "batch_size": "4", "import_paths": "['project']"}
model: ../net.py:build
import_paths:
- ..
calibration: ../x.npy
cut:
- '3'
batch_size: 4
