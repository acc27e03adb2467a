//===- gpu-alignment.c - Aligns PyTorch's CPU tensors as a GPU's are ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// launch_cost.py preloads this. Its tensors stand for a GPU's, and a launch
// refuses a workspace that is less aligned than a GPU's allocations are.
//
//===----------------------------------------------------------------------===//

#include <errno.h>
#include <malloc.h>

enum { GPU_ALIGNMENT = 256 };

int posix_memalign(void **block, size_t alignment, size_t bytes) {
  size_t widest = alignment > GPU_ALIGNMENT ? alignment : GPU_ALIGNMENT;
  *block = memalign(widest, bytes);
  return *block ? 0 : ENOMEM;
}
