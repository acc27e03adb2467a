//===- Lookup.cpp - Finds a call by name and version ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Stubs.h"

#include <cuda.h>
#include <string>

using namespace truchet::stand_in;

namespace {
/// The release of CUDA in which a call appeared, or changed its signature.
struct Revision {
  const char *call;
  int version;
};
} // namespace

static constexpr Revision revisions[] = {
#define TRUCHET_REVISION(call, version) {#call, version},
#include "DriverRevisions.inc"
#undef TRUCHET_REVISION
};

/// The revisions of cuX have the symbols cuX, cuX_v2, cuX_v3 and so on. The
/// calls for a per-thread default stream are the same ones.
CUresult cuGetProcAddress(const char *call, void **address, int version,
                          cuuint64_t, CUdriverProcAddressQueryResult *status) {
  if (!call || !address)
    return CUDA_ERROR_INVALID_VALUE;
  llvm::StringRef name = call;
  unsigned reached = 0;
  for (const Revision &revision : revisions)
    reached += revision.version <= version && revision.call == name;
  std::string suffix = reached > 1 ? "_v" + std::to_string(reached) : "";
  *address = reached ? findSymbol(call + suffix) : nullptr;
  if (status)
    *status = *address           ? CU_GET_PROC_ADDRESS_SUCCESS
              : findSymbol(name) ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                 : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

#undef cuGetProcAddress
extern "C" CUresult cuGetProcAddress(const char *call, void **address,
                                     int version, cuuint64_t flags) {
  if (CUresult result =
          cuGetProcAddress_v2(call, address, version, flags, nullptr))
    return result;
  return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/// Programs from before CUDA 13 ask for this revision.
extern "C" CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags,
                                   CUdevice device) {
  return cuCtxCreate(context, nullptr, flags, device);
}
