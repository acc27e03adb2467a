//===- HostMath.h - Loops that want the host's FMA --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_HOSTMATH_H
#define TRUCHET_LIB_EMULATOR_MACHINE_HOSTMATH_H

#include <cstdint>

namespace truchet::emulator {

/// HostMath.cpp is compiled once for any processor and, on x86-64, once more
/// for those with AVX2 and FMA.
struct HostMath {
  /// `c[m,n] = a[m,k] * b[n,k]^T`, all row-major.
  void (*multiply)(float *c, const float *a, const float *b, int m, int n,
                   int k);
  /// `c[m,n] += a[m,k] * b[n,k]^T` as Hopper's tensor cores do it for fp8, with
  /// `m` and `k` multiples of 32. The formats' smallest normal numbers have the
  /// given exponents. A result that becomes an f16 keeps more of its last sum.
  void (*addShortSums)(float *c, const float *a, const float *b, int m, int n,
                       int k, int minExponentA, int minExponentB,
                       bool isForF16);
  /// On the bits of 32 floats. The result may be one of the operands.
  void (*fusedMultiplyAdd)(uint32_t *result, const uint32_t *a,
                           const uint32_t *b, const uint32_t *c);
};

extern const HostMath portableHostMath, avx2HostMath;

/// The fastest that this processor runs.
const HostMath &getHostMath();

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_HOSTMATH_H
