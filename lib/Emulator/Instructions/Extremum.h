//===- Extremum.h - The least or greatest of some words ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_EXTREMUM_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_EXTREMUM_H

#include "Ptx/Decoder.h"

namespace truchet::emulator {

/// The `.min` or `.max` of `redux.sync` and `tcgen05.ld.red`.
struct Extremum {
  /// Takes the operation and its type, if the operation is one of the two.
  static std::optional<Extremum> take(Decoder &decoder);
  /// `words` must not be empty.
  uint32_t find(llvm::ArrayRef<uint32_t> words) const;

  Type type;
  bool isMax;
  bool ofMagnitudes = false;
  bool propagatesNan = false;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_EXTREMUM_H
