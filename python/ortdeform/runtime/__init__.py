"""Opening ONNX Runtime with the plugin."""
