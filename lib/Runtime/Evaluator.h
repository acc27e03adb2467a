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
  Evaluator(const bundle::Bundle &bundle, llvm::ArrayRef<Argument> arguments,
            unsigned smCount)
      : bundle(bundle), arguments(arguments), smCount(smCount) {}

  void setResidentClusters(unsigned count) { residentClusters = count; }
  int64_t evaluate(const bundle::Expression &expression);
  llvm::Error takeError();

private:
  int64_t getStride(unsigned parameter, unsigned mode) const;

  const bundle::Bundle &bundle;
  llvm::ArrayRef<Argument> arguments;
  unsigned smCount;
  unsigned residentClusters = 0;
  const bundle::Expression *undefined = nullptr;
};

} // namespace truchet::runtime

#endif // TRUCHET_LIB_RUNTIME_EVALUATOR_H
