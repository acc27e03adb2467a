//===- HostMath.cpp - Loops that want the host's FMA ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/HostMath.h"

// Each build of this file needs its own copy of Eigen's inline functions.
#ifdef TRUCHET_FOR_AVX2
#define Eigen TruchetEigenAvx2
#else
#define Eigen TruchetEigen
#endif
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

using namespace truchet::emulator;

static void multiply(float *c, const float *a, const float *b, int m, int n,
                     int k) {
  // A row-major matrix is its transpose in Eigen's column-major order.
  using Matrix = Eigen::MatrixXf;
  Eigen::Map<Matrix>(c, n, m).noalias() =
      Eigen::Map<const Matrix>(b, k, n).transpose() *
      Eigen::Map<const Matrix>(a, k, m);
}

static void fusedMultiplyAdd(uint32_t *result, const uint32_t *a,
                             const uint32_t *b, const uint32_t *c) {
  uint32_t words[32];
  for (unsigned lane = 0; lane < 32; ++lane) {
    float value = __builtin_fmaf(__builtin_bit_cast(float, a[lane]),
                                 __builtin_bit_cast(float, b[lane]),
                                 __builtin_bit_cast(float, c[lane]));
    words[lane] =
        value != value ? 0x7FFFFFFF : __builtin_bit_cast(uint32_t, value);
  }
  __builtin_memcpy(result, words, sizeof words);
}

#ifdef TRUCHET_FOR_AVX2
const HostMath truchet::emulator::avx2HostMath = {multiply, fusedMultiplyAdd};
#else
const HostMath truchet::emulator::portableHostMath = {multiply,
                                                      fusedMultiplyAdd};

const HostMath &truchet::emulator::getHostMath() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return avx2HostMath;
#endif
  return portableHostMath;
}
#endif
