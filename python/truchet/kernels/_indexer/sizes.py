"""The sizes that the indexer's kernels are written for: those of DeepSeek's and GLM's models."""

HEADS = (32, 64)
HEAD_DIM = 128
