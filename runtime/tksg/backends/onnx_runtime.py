"""ONNX Runtime with its telemetry off. Import it from here only: a bare import writes a device id to disk."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

ort.disable_telemetry_events()

__all__ = ["ort"]
