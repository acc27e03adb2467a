//===- Stubs.h - Every name in cuda_runtime_api.h ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_STANDIN_RUNTIME_STUBS_H
#define TRUCHET_LIB_STANDIN_RUNTIME_STUBS_H

namespace truchet::stand_in {

/// Reports the call, and returns a cudaError_t. The stubs cannot include that
/// type's header, which declares their names with other signatures.
int refuseMissingCall(const char *name);

} // namespace truchet::stand_in

#endif // TRUCHET_LIB_STANDIN_RUNTIME_STUBS_H
