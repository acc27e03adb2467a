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

#include <algorithm>

using namespace truchet::emulator;

static void multiply(float *c, const float *a, const float *b, int m, int n,
                     int k) {
  // A row-major matrix is its transpose in Eigen's column-major order.
  using Matrix = Eigen::MatrixXf;
  Eigen::Map<Matrix>(c, n, m).noalias() =
      Eigen::Map<const Matrix>(b, k, n).transpose() *
      Eigen::Map<const Matrix>(a, k, m);
}

//===----------------------------------------------------------------------===//
// Short sums
//===----------------------------------------------------------------------===//
//
// Hopper adds 32 products of fp8 and the accumulator in one step. It aligns
// them to the largest exponent, that of a product being the sum of its
// factors', and truncates each to 13 bits after the point. It truncates the sum
// to 13 bits too. This gives every bit of an H200's recorded answers.
//
//===----------------------------------------------------------------------===//

static constexpr int stepDepth = 32, keptBits = 13;
/// This many rows are worked on at once, in vectors.
static constexpr int stripRows = 32;
/// Any sum with this is below `minProductExponent`, and two fit in a byte.
static constexpr int8_t exponentOfZero = -64;
static constexpr int minProductExponent = -28;

static int getExponent(float value) {
  return int(__builtin_bit_cast(uint32_t, value) >> 23 & 0xFF) - 127;
}

static float getPowerOfTwo(int exponent) {
  return __builtin_bit_cast(float, uint32_t(exponent + 127) << 23);
}

/// An infinity or a NaN decides the sum whatever its exponent is.
static int8_t getFactorExponent(float value, int minExponent) {
  constexpr int maxExponent = 15;
  return value == 0 ? exponentOfZero
                    : std::clamp(getExponent(value), minExponent, maxExponent);
}

namespace {
/// One step's part of some rows of A, with the rows running fastest.
struct Strip {
  float values[stepDepth][stripRows];
  int8_t exponents[stepDepth][stripRows];
};
} // namespace

static void addStep(float *__restrict sums, const Strip &a, const float *b,
                    const int8_t *bExponents, uint32_t keptMask) {
  using Bytes = int8_t __attribute__((vector_size(stripRows)));
  Bytes largest = Bytes{} + INT8_MIN;
  for (int k = 0; k < stepDepth; ++k) {
    Bytes exponents;
    __builtin_memcpy(&exponents, a.exponents[k], sizeof exponents);
    exponents += bExponents[k];
    largest = exponents > largest ? exponents : largest;
  }
  int8_t productExponents[stripRows];
  __builtin_memcpy(productExponents, &largest, sizeof largest);

  // Counted in units of the last kept bit, every sum is exact in a float.
  constexpr int minExponent = keptBits - 126;
  float toUnits[stripRows], unit[stripRows], units[stripRows];
  for (int row = 0; row < stripRows; ++row) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an exponent is signed.
    int exponent = productExponents[row];
    exponent = std::max(exponent < minProductExponent ? minExponent : exponent,
                        getExponent(sums[row]));
    toUnits[row] = getPowerOfTwo(keptBits - exponent);
    unit[row] = getPowerOfTwo(exponent - keptBits);
    units[row] = __builtin_truncf(sums[row] * toUnits[row]);
  }
  for (int k = 0; k < stepDepth; ++k)
    for (int row = 0; row < stripRows; ++row)
      units[row] += __builtin_truncf(a.values[k][row] * b[k] * toUnits[row]);
  for (int row = 0; row < stripRows; ++row)
    sums[row] = __builtin_bit_cast(
        float, __builtin_bit_cast(uint32_t, units[row] * unit[row]) & keptMask);
}

static void addShortSums(float *c, const float *a, const float *b, int m, int n,
                         int k, int minExponentA, int minExponentB,
                         bool isForF16) {
  uint32_t keptMask = isForF16 ? ~0u : ~0u << (23 - keptBits);
  Eigen::Array<int8_t, Eigen::Dynamic, 1> bExponents(n * k);
  for (int index = 0; index < n * k; ++index)
    bExponents.data()[index] = getFactorExponent(b[index], minExponentB);
  for (int firstRow = 0; firstRow < m; firstRow += stripRows) {
    Eigen::Map<Eigen::MatrixXf> rows(c + ptrdiff_t(firstRow) * n, n, stripRows);
    Eigen::MatrixXf sums = rows.transpose();
    for (int firstK = 0; firstK < k; firstK += stepDepth) {
      Strip strip;
      for (int at = 0; at < stepDepth; ++at)
        for (int row = 0; row < stripRows; ++row) {
          float value = a[(firstRow + row) * k + firstK + at];
          strip.values[at][row] = value;
          strip.exponents[at][row] = getFactorExponent(value, minExponentA);
        }
      for (ptrdiff_t column = 0; column < n; ++column)
        addStep(sums.data() + column * stripRows, strip,
                b + column * k + firstK,
                bExponents.data() + column * k + firstK, keptMask);
    }
    rows = sums.transpose();
  }
}

//===----------------------------------------------------------------------===//
// Lanes
//===----------------------------------------------------------------------===//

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
const HostMath truchet::emulator::avx2HostMath = {multiply, addShortSums,
                                                  fusedMultiplyAdd};
#else
const HostMath truchet::emulator::portableHostMath = {multiply, addShortSums,
                                                      fusedMultiplyAdd};

const HostMath &truchet::emulator::getHostMath() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return avx2HostMath;
#endif
  return portableHostMath;
}
#endif
