//===- Python.h - Starts the Python front end -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_PYTHON_H
#define TRUCHET_LIB_COMMAND_PYTHON_H

#include "Command.h"

#include <string>
#include <vector>

namespace truchet::command {

/// What the front end hands back for a kernel.
struct TracedKernel {
  std::string arch;
  /// The NAME=SPEC of the kernel's example arguments that were used.
  std::vector<std::string> examples;
  /// MLIR bytecode, or the text of a listing.
  std::string payload;
};

/// Runs truchet._command with `words` in the interpreter installed beside the
/// command. The front end prints its own errors.
llvm::Expected<TracedKernel> runFrontEnd(const Invocation &invocation,
                                         llvm::ArrayRef<std::string> words);

/// The Python package's folder, which holds lib/libtruchet.so.
std::string getPackageFolder();

/// Where that interpreter's wheels are, found without starting it.
std::vector<std::string> findSitePackages(const Invocation &invocation);

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_PYTHON_H
