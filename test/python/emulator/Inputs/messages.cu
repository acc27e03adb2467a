// Kernels that print, and kernels that must be stopped.

#include <cassert>
#include <cstdio>

extern "C" __global__ void print(int n) {
  if (threadIdx.x == 1)
    printf("%d %5.2f %s %llx %c%% %-3u|\n", -n, n / 4.0f, "text", 1ll << 40,
           'a' + n, n);
}

extern "C" __global__ void failAssertion(int n) {
  assert(threadIdx.x < n); // failAssertion
}

static __device__ __noinline__ int descend(int n) {
  return n ? 3 ^ descend(n + 2) * n : 0; // overflowStack
}

extern "C" __global__ void overflowStack(int n) { printf("%d", descend(n)); }

extern "C" __global__ void useAfterFree(int n) {
  volatile int *values = new int[n];
  delete[] values;
  values[1] = n; // useAfterFree
}

extern "C" __global__ void overrunHeap(int n) {
  volatile int *values = new int[n];
  values[n] = n; // overrunHeap
}

extern "C" __global__ void freeTwice(int n) {
  void *volatile memory = malloc(n);
  free(memory);
  free(memory); // freeTwice
}

extern "C" __global__ void faultInHeader(int n) {
  __shared__ int counts[2];
  atomicAdd(counts + n, 1); // faultInHeader
}
