//===- gemm.c - Launches a bundle from C ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Computes c[M,N] = a[M,K] @ b[N,K].T on a GPU if there is one, and otherwise
// on the emulator, and compares every element with the exact answer.
//
//===----------------------------------------------------------------------===//

#include <truchet-c/Runtime.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 200, N = 136, K = 72 };

static void check(TruchetStatus status) {
  if (status == TRUCHET_SUCCESS)
    return;
  fprintf(stderr, "error %d: %s\n", status, truchetGetLastError());
  exit(1);
}

/// Exact for the small integers used here.
static uint16_t toBf16(int value) {
  float real = (float)value;
  uint32_t bits;
  memcpy(&bits, &real, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static int getA(int row, int k) { return (row * 7 + k * k) % 3 - 1; }
static int getB(int column, int k) { return (column + k * 3) % 5 - 2; }

static void *upload(TruchetDevice *device, const void *host, size_t bytes) {
  void *data;
  check(truchetAllocate(device, bytes, &data));
  check(truchetCopyToDevice(device, data, host, bytes));
  return data;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s BUNDLE\n", argv[0]);
    return 2;
  }
  static uint16_t a[M][K], b[N][K], c[M][N];
  for (int k = 0; k < K; ++k) {
    for (int row = 0; row < M; ++row)
      a[row][k] = toBf16(getA(row, k));
    for (int column = 0; column < N; ++column)
      b[column][k] = toBf16(getB(column, k));
  }

  TruchetDevice *device;
  if (truchetOpenGpu(0, &device) != TRUCHET_SUCCESS)
    check(truchetOpenEmulator("sm_90a", 0, 1, &device));
  TruchetKernel *kernel;
  check(truchetLoadKernel(device, argv[1], &kernel));

  void *onDevice[] = {upload(device, a, sizeof a), upload(device, b, sizeof b),
                      upload(device, c, sizeof c)};
  TruchetArgument arguments[] = {
      {TRUCHET_BF16, 2, onDevice[0], (int64_t[]){M, K}, NULL},
      {TRUCHET_BF16, 2, onDevice[1], (int64_t[]){N, K}, NULL},
      {TRUCHET_BF16, 2, onDevice[2], (int64_t[]){M, N}, NULL}};
  check(truchetLaunch(kernel, arguments, 3, NULL, NULL));
  check(truchetCopyToHost(device, c, onDevice[2], sizeof c));

  int wrong = 0;
  for (int row = 0; row < M; ++row) {
    for (int column = 0; column < N; ++column) {
      int sum = 0;
      for (int k = 0; k < K; ++k)
        sum += getA(row, k) * getB(column, k);
      wrong += c[row][column] != toBf16(sum);
    }
  }
  printf("%d of %d elements are wrong\n", wrong, M * N);

  for (int index = 0; index < 3; ++index)
    check(truchetFree(device, onDevice[index]));
  truchetUnloadKernel(kernel);
  truchetCloseDevice(device);
  return wrong != 0;
}
