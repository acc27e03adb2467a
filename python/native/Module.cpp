//===- Module.cpp - The module truchet._native ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"
#include "Threads.h"

namespace nb = nanobind;
using namespace truchet::python;

nb::str truchet::python::toText(llvm::StringRef bytes) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

void truchet::python::raise(const char *name, const std::string &message) {
  nb::object type =
      nb::getattr(nb::module_::import_("truchet._errors"), name, nb::none());
  if (type.is_none())
    type = nb::builtins()[name];
  PyErr_SetObject(type.ptr(), toText(message).ptr());
  throw nb::python_error();
}

NB_MODULE(_native, module) {
  // Kernels are module-level objects, which Python need not free at exit.
  nb::set_leak_warnings(false);
  guardProcess();
  bindBuilder(module.def_submodule("builder"));
  bindCompiler(module.def_submodule("compiler"));
  bindGuards(module.def_submodule("guards"));
  bindProfile(module.def_submodule("profile"));
  bindRuntime(module.def_submodule("runtime"));
  bindLayout(module.def_submodule("layout"));
}
