//===- Fingerprint.h - All that an op can know of a call --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PYTHON_NATIVE_FINGERPRINT_H
#define TRUCHET_PYTHON_NATIVE_FINGERPRINT_H

#include <nanobind/nanobind.h>

namespace truchet::python {

/// The ordinal of the tensors' device, and bytes that hold the plain values and
/// each tensor's type, extents, strides and alignment, and which earlier tensor
/// it shares its address with. None if an argument is of any other kind.
nanobind::object takeFingerprint(const nanobind::tuple &arguments,
                                 const nanobind::dict &keywords,
                                 nanobind::type_object tensorType);

} // namespace truchet::python

#endif // TRUCHET_PYTHON_NATIVE_FINGERPRINT_H
