//===- launch-on-stream.c - Launches on the null driver -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include <truchet-c/Runtime.h>

#include <cuda.h>
#include <stdio.h>

static void *allocate(void *context, size_t bytes) { return context; }

int main(int argc, char **argv) {
  TruchetDevice *device;
  TruchetKernel *kernel;
  void *stream = (void *)7;
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  if (truchetOpenGpu(1, &device) || truchetLoadKernel(device, argv[1], &kernel))
    return 1;
  void *reachable = (void *)0x10000, *unreachable = (void *)0x100;
  int64_t shape[] = {3, 8};
  float alpha = 2;
  TruchetArgument arguments[] = {{TRUCHET_F32, 2, reachable, shape},
                                 {TRUCHET_F32, 2, reachable, shape},
                                 {TRUCHET_F32, TRUCHET_SCALAR, &alpha}};
  TruchetAllocator allocator = {allocate, reachable};
  if (truchetLaunch(kernel, arguments, 3, stream, &allocator))
    return 1;

  int status = truchetLaunch(kernel, arguments, 3, stream, NULL);
  printf("%d: %s\n", status, truchetGetLastError());
  CUgraph graph;
  cuStreamEndCapture(stream, &graph);

  arguments[1].data = unreachable;
  status = truchetLaunch(kernel, arguments, 3, stream, &allocator);
  printf("%d: %s\n", status, truchetGetLastError());
  truchetUnloadKernel(kernel);
  truchetCloseDevice(device);
}
