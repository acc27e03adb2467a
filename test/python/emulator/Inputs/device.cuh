// For kernels that check their own results.

#include <cassert>
#include <cstdint>

/// Declares a kernel for 4 CTAs of 96 threads, with 1 KiB of dynamic shared
/// memory. `data` is 4096 zeros. A thread that gets to the end counts itself.
#define CASE(name, ...)                                                        \
  static __device__ void name##Body(int *data, int t);                         \
  extern "C" __global__ void __VA_ARGS__ name(int *data, int *finished) {      \
    name##Body(data, threadIdx.x);                                             \
    atomicAdd(finished, 1);                                                    \
  }                                                                            \
  static __device__ void name##Body(int *data, int t)

constexpr int numCtas = 4, numThreads = 96;
constexpr unsigned allLanes = ~0u;

/// Hides a value from the optimizer.
template <typename T>
__device__ __noinline__ T hide(T value) {
  asm volatile("");
  volatile char never = 0;
  return never ? T() : value;
}
