"""ONNX files: writing them, and measuring them on ONNX Runtime."""
