"""Float ONNX files, and the exporters that every ONNX file goes through."""
