//===- Bindings.h - The topics of truchet._native ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each topic is a submodule, with a stub of the same name in truchet/_native/.
// LLVM symbols come from libtruchet, which exports those in libtruchet.map.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PYTHON_NATIVE_BINDINGS_H
#define TRUCHET_PYTHON_NATIVE_BINDINGS_H

#include "llvm/Support/Error.h"

#include <nanobind/nanobind.h>

namespace truchet::python {

/// Decodes text that may quote a file which is not UTF-8.
nanobind::str toText(llvm::StringRef bytes);

/// Raises the class `name` of truchet._errors, or else of builtins.
[[noreturn]] void raise(const char *name, const std::string &message);

/// The value, or the error's text raised as `raise` does.
template <typename T>
T unwrap(llvm::Expected<T> value, const char *name = "ValueError") {
  if (!value)
    raise(name, llvm::toString(value.takeError()));
  return std::forward<T>(*value);
}

void bindBuilder(nanobind::module_ module);
void bindCompiler(nanobind::module_ module);
void bindGuards(nanobind::module_ module);
void bindProfile(nanobind::module_ module);
void bindRuntime(nanobind::module_ module);
void bindLayout(nanobind::module_ module);

} // namespace truchet::python

#endif // TRUCHET_PYTHON_NATIVE_BINDINGS_H
