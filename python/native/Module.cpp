//===- Module.cpp - The module truchet._native ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

namespace nb = nanobind;
using namespace truchet::python;

void truchet::python::raise(const char *name, const std::string &message) {
  nb::object type =
      nb::getattr(nb::module_::import_("truchet._errors"), name, nb::none());
  if (type.is_none())
    type = nb::builtins()[name];
  // A message may quote a file that is not UTF-8.
  nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message.data(), message.size(), "replace"));
  PyErr_SetObject(type.ptr(), text.ptr());
  throw nb::python_error();
}

NB_MODULE(_native, module) {
  // Kernels are module-level objects, which Python need not free at exit.
  nb::set_leak_warnings(false);
  bindLayout(module.def_submodule("layout"));
}
