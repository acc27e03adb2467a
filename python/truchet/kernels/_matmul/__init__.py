"""Matrix products. Each kernel is a source of jobs, a format, a schedule and an epilogue.

Read them in this order:

- The dense GEMM: `gemm`, `product`, `sources`, `schedules` and `epilogue`; then `split_k`.
- Quantized operands: `scaled`, and the table in `formats`, whose classes are in `promoted` (fp8),
  `block_scaled` (MXFP8, MXFP4 and NVFP4) and `weights`, with `dequantize` (4 bits by 16).
- Groups: `grouped` and `offsets`, the sources in `ragged_rows` and `ragged_depth`, and the two
  options in `gathered` and `gated`.

`repack` copies an operand that TMA could not read.
"""
