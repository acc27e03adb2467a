//===- Evaluator.h - Evaluates launch expressions ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_RUNTIME_EVALUATOR_H
#define TRUCHET_LIB_RUNTIME_EVALUATOR_H

#include "truchet/Runtime/Argument.h"

namespace truchet::runtime {

/// Evaluates a verified bundle's expressions over checked arguments. The first
/// overflow or division by zero is kept for `takeError`.
class Evaluator {
public:
  /// `residentClusters` has a count for each launch step.
  Evaluator(const bundle::Bundle &bundle, llvm::ArrayRef<Argument> arguments,
            unsigned smCount, llvm::SmallVector<unsigned, 4> residentClusters)
      : bundle(bundle), arguments(arguments), smCount(smCount),
        residentClusters(std::move(residentClusters)) {}

  void enterLaunch(unsigned index) { launch = index; }
  int64_t evaluate(const bundle::Expression &expression);
  llvm::Error takeError();

private:
  int64_t getExtent(unsigned index, unsigned mode);
  int64_t getStride(const bundle::Expression &stride);
  /// Unless `most` is zero, `result` must be from `-most - 1` to `most`.
  int64_t record(std::optional<int64_t> result,
                 const bundle::Expression &expression, int64_t most = 0);

  const bundle::Bundle &bundle;
  llvm::ArrayRef<Argument> arguments;
  unsigned smCount;
  llvm::SmallVector<unsigned, 4> residentClusters;
  unsigned launch = 0;
  const bundle::Expression *undefined = nullptr;
  /// The value of `undefined`, if it has one and that exceeds `limit`.
  std::optional<int64_t> excess;
  int64_t limit = 0;
};

} // namespace truchet::runtime

#endif // TRUCHET_LIB_RUNTIME_EVALUATOR_H
