"""Matrix products: the GEMM, split-K, and the copy that prepares their operands."""
