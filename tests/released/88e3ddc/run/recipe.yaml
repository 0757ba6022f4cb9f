# Written by portbook. To repeat the run: portbook run recipe.yaml
model: demo:shapes
calibration: demo:calibration
evaluation: demo:evaluation
input_shape:
- 1
- 3
- 32
- 32
task: classification
import_paths: []
