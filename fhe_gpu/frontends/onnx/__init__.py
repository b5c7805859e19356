"""The front end for ONNX. It needs the onnx package, and neither PyTorch nor a runtime."""
