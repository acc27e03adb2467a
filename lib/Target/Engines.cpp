//===- Engines.cpp - What carries out accesses to memory ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Engines.h"

#include "llvm/ADT/STLForwardCompat.h"

using namespace truchet;

/// wgmmas that add to one accumulator do so in order.
static constexpr Engine beforeWgmma[] = {Engine::Wgmma};
/// The PTX ISA says that an MMA follows these. CUTLASS's kernels rely on it
/// that a copy of scales does too.
static constexpr Engine tensorPipeline[] = {Engine::TensorMma,
                                            Engine::TensorCopy};

static constexpr EngineInfo engines[] = {
    {.engine = Engine::Threads,
     .proxy = Proxy::Generic,
     .completion = Completion::Immediate,
     .issuer = Issuer::Thread},
    {.engine = Engine::Gather,
     .noun = "gather",
     .proxy = Proxy::Generic,
     .completion = Completion::Group,
     .issuer = Issuer::Thread,
     .readQueue = "gather",
     .writeQueue = "gather"},
    {.engine = Engine::TmaLoad,
     .noun = "TMA load",
     .proxy = Proxy::Async,
     .completion = Completion::Mbarrier,
     .issuer = Issuer::Elected},
    {.engine = Engine::TmaStore,
     .noun = "TMA store",
     .proxy = Proxy::Async,
     .completion = Completion::Group,
     .issuer = Issuer::Elected,
     .readQueue = "store_source",
     .writeQueue = "store"},
    {.engine = Engine::LaunchControl,
     .noun = "request for work",
     .proxy = Proxy::Async,
     .completion = Completion::Mbarrier,
     .issuer = Issuer::Elected},
    {.engine = Engine::Wgmma,
     .noun = "MMA",
     .proxy = Proxy::Async,
     .completion = Completion::Group,
     .issuer = Issuer::Warpgroup,
     .readQueue = "mma",
     .writeQueue = "mma",
     .runsAfter = beforeWgmma},
    {.engine = Engine::TensorMma,
     .noun = "MMA",
     .proxy = Proxy::Async,
     .completion = Completion::Commit,
     .issuer = Issuer::Elected,
     .readQueue = "mma",
     .writeQueue = "mma",
     .runsAfter = tensorPipeline,
     .needsTensorFences = true},
    {.engine = Engine::TensorCopy,
     .noun = "copy to tensor memory",
     .proxy = Proxy::Async,
     .completion = Completion::Commit,
     .issuer = Issuer::Elected,
     .readQueue = "mma",
     .writeQueue = "mma",
     .runsAfter = tensorPipeline,
     .needsTensorFences = true},
    {.engine = Engine::TensorLoad,
     .proxy = Proxy::None,
     .completion = Completion::Wait,
     .issuer = Issuer::Warp,
     .readQueue = "tensor_load",
     .needsTensorFences = true},
    {.engine = Engine::TensorStore,
     .proxy = Proxy::None,
     .completion = Completion::Wait,
     .issuer = Issuer::Warp,
     .writeQueue = "tensor_store",
     .needsTensorFences = true},
};

llvm::ArrayRef<EngineInfo> truchet::getEngines() { return engines; }

const EngineInfo &truchet::getInfo(Engine engine) {
  return getEngines()[llvm::to_underlying(engine)];
}
