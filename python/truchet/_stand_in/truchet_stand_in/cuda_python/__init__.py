"""Adapts NVIDIA's `cuda.bindings` and `cuda.core`."""
