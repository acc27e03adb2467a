//===- Argument.h - A tensor or a scalar ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_ARGUMENT_H
#define TRUCHET_RUNTIME_ARGUMENT_H

#include "truchet/Bundle/Bundle.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

namespace truchet::runtime {

/// What one call passes for one parameter.
struct Argument {
  /// No compilation assumes a greater alignment, in bytes.
  static constexpr unsigned maxAlignment = 16;

  DataType type = DataType::F32;
  bool isTensor = false;
  bool isReadOnly = false;
  /// A tensor's address, or a scalar's bits, sign-extended if it has a sign.
  uint64_t bits = 0;
  llvm::SmallVector<int64_t, 5> shape;
  /// In elements.
  llvm::SmallVector<int64_t, 5> strides;

  /// Converts a number to `type`. Fails where an integer does not fit.
  static std::optional<Argument> fromInteger(int64_t value, DataType type);
  /// Rounds to the floating-point `type`.
  static Argument fromReal(double value, DataType type);
  /// The value of a floating-point scalar.
  double getReal() const;

  bool isEmpty() const { return llvm::is_contained(shape, 0); }
  /// The last mode of stride one or, failing that, whose stride is never used.
  std::optional<unsigned> getUnitStrideMode() const;
  /// Of the address and of the strides in use, other than the unit one.
  unsigned getAlignment() const;
  /// Whether a tensor map can describe it.
  bool suitsTma() const;
};

/// Checks an argument against what the code was compiled for.
llvm::Error check(const Argument &argument, const bundle::Parameter &parameter);

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_ARGUMENT_H
