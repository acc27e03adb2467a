//===- Stubs.cpp - Every name in cuda_runtime_api.h -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each has a weak definition here, which reports it as missing, unless another
// file defines it.
//
//===----------------------------------------------------------------------===//

#include "Stubs.h"

#define TRUCHET_CALL(name)                                                     \
  extern "C" [[gnu::weak]] int name() {                                        \
    return truchet::stand_in::refuseMissingCall(#name);                        \
  }
#define TRUCHET_ALIAS(name)
#include "RuntimeCalls.inc"
