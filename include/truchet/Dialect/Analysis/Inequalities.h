//===- Inequalities.h - Proofs about sums of integers -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Proves that a linear sum is not negative, by replacing one variable after
// another with a bound. Say that N is a multiple of 256, and that
//
//     256 q <= N + 255        q is the number of tiles
//         b <= q - 1          b is a CTA's position
//
// Then the last element of tile b lies within N:
//
//     N - 256 b - 256 >= 0    is the goal
//     N - 256 q       >= 0    implies it, by the bound of b
//     N - 256 q + 255 >= 0    is the same, since both terms are multiples of
//     256
//                   0 >= 0    implies that, by the bound of q
//
// The search is short and may miss a proof. MLIR's Presburger library would
// miss none, but a kernel asks several questions for each of its accesses.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_INEQUALITIES_H
#define TRUCHET_DIALECT_ANALYSIS_INEQUALITIES_H

#include "llvm/ADT/DynamicAPInt.h"
#include "llvm/ADT/SmallVector.h"

namespace truchet {

/// A constant plus multiples of variables, in integers that never wrap.
struct Sum {
  struct Term {
    unsigned variable;
    llvm::DynamicAPInt factor;
  };

  Sum(int64_t constant = 0) : constant(constant) {}

  friend Sum operator+(const Sum &a, const Sum &b);
  friend Sum operator*(const Sum &sum, const llvm::DynamicAPInt &factor);
  friend Sum operator*(const Sum &sum, int64_t factor) {
    return sum * llvm::DynamicAPInt(factor);
  }
  friend Sum operator-(const Sum &a, const Sum &b) { return a + b * -1; }

  /// In the order of their variables. No factor is zero.
  llvm::SmallVector<Term, 2> terms;
  llvm::DynamicAPInt constant;
};

class Inequalities {
public:
  /// A new variable, which is a multiple of the positive `divisor`.
  Sum addVariable(int64_t least, int64_t most, int64_t divisor);
  /// States that `low <= high` wherever the newest variable in them has a
  /// value. Only goals with that variable will rest on it.
  void define(const Sum &low, const Sum &high);
  /// States that `low <= high` in any case.
  void assume(const Sum &low, const Sum &high);

  bool provesAtMost(const Sum &low, const Sum &high) const;
  /// A number that divides the sum; zero if it is zero.
  llvm::DynamicAPInt getDivisor(const Sum &sum) const;

private:
  struct Variable {
    int64_t least, most, divisor;
    /// Those that may replace it.
    llvm::SmallVector<unsigned, 4> facts;
  };
  struct Search;
  bool provesNonNegative(Sum goal, Search &search) const;

  llvm::SmallVector<Variable, 0> variables;
  /// None is negative.
  llvm::SmallVector<Sum, 0> facts;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_INEQUALITIES_H
