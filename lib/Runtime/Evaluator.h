//===- Evaluator.h - Evaluates launch expressions ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_RUNTIME_EVALUATOR_H
#define TRUCHET_LIB_RUNTIME_EVALUATOR_H

#include "truchet/Runtime/Argument.h"

namespace truchet::runtime {

/// Evaluates a verified bundle's expressions over checked arguments. An
/// overflow or a division by zero gives 0 and is kept for `takeError`.
class Evaluator {
public:
  /// `residentClusters` is that of the first launch step.
  Evaluator(const bundle::Bundle &bundle, llvm::ArrayRef<Argument> arguments,
            unsigned smCount, unsigned residentClusters)
      : bundle(bundle), arguments(arguments), smCount(smCount),
        firstResidentClusters(residentClusters),
        residentClusters(residentClusters) {}

  void setResidentClusters(unsigned count) { residentClusters = count; }
  int64_t evaluate(const bundle::Expression &expression);
  llvm::Error takeError();

private:
  int64_t getExtent(unsigned index, unsigned mode);
  int64_t getStride(const bundle::Expression &stride);
  int64_t record(std::optional<int64_t> result,
                 const bundle::Expression &expression);

  const bundle::Bundle &bundle;
  llvm::ArrayRef<Argument> arguments;
  unsigned smCount;
  unsigned firstResidentClusters;
  unsigned residentClusters;
  const bundle::Expression *undefined = nullptr;
};

} // namespace truchet::runtime

#endif // TRUCHET_LIB_RUNTIME_EVALUATOR_H
