//===- Evaluator.h - Evaluates launch expressions ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_RUNTIME_EVALUATOR_H
#define TRUCHET_LIB_RUNTIME_EVALUATOR_H

#include "truchet/Runtime/Argument.h"

#include <memory>

namespace truchet::runtime {

/// What one call's expressions came to. A kernel that plans its own grid can
/// have thousands of operators, which cost more than the rest of a launch.
struct Evaluation {
  /// The scalars, extents and strides.
  llvm::SmallVector<int64_t, 64> inputs;
  /// In the order in which they were asked for, which the inputs decide.
  llvm::SmallVector<int64_t, 64> results;
};

/// Evaluates a verified bundle's expressions over checked arguments. The first
/// overflow or division by zero is kept for `takeError`.
class Evaluator {
public:
  /// `residentClusters` has a count for each launch step. `earlier`, which may
  /// be null, is of a call that succeeded. It is repeated if its inputs match.
  Evaluator(const bundle::Bundle &bundle, llvm::ArrayRef<Argument> arguments,
            unsigned smCount, llvm::SmallVector<unsigned, 4> residentClusters,
            std::shared_ptr<const Evaluation> earlier);

  void enterLaunch(unsigned index) { launch = index; }
  int64_t evaluate(const bundle::Expression &expression);
  llvm::Error takeError();
  /// Empty if the earlier one was repeated.
  std::optional<Evaluation> takeEvaluation();

private:
  int64_t compute(const bundle::Expression &expression);
  int64_t getExtent(unsigned index, unsigned mode);
  int64_t getStride(const bundle::Expression &stride);
  /// Unless `most` is zero, `result` must be from `-most - 1` to `most`.
  int64_t record(std::optional<int64_t> result,
                 const bundle::Expression &expression, int64_t most = 0);

  const bundle::Bundle &bundle;
  llvm::ArrayRef<Argument> arguments;
  unsigned smCount;
  llvm::SmallVector<unsigned, 4> residentClusters;
  Evaluation evaluation;
  std::shared_ptr<const Evaluation> repeated;
  size_t numRepeated = 0;
  unsigned launch = 0;
  const bundle::Expression *undefined = nullptr;
  /// The value of `undefined`, if it has one and that exceeds `limit`.
  std::optional<int64_t> excess;
  int64_t limit = 0;
};

} // namespace truchet::runtime

#endif // TRUCHET_LIB_RUNTIME_EVALUATOR_H
