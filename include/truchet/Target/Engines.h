//===- Engines.h - What carries out accesses to memory ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op names the engine of each of its accesses. Its waits, fences and
// barriers follow from that engine's row, by the rules of OrderingAnalysis.h.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_ENGINES_H
#define TRUCHET_TARGET_ENGINES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace truchet {

enum class Engine : uint8_t {
  Threads,       ///< ld, st, atom, ldmatrix and stmatrix
  Gather,        ///< cp.async
  TmaLoad,       ///< cp.async.bulk.tensor, into shared memory
  TmaStore,      ///< cp.async.bulk.tensor and cp.reduce, out of it
  LaunchControl, ///< clusterlaunchcontrol.try_cancel
  Wgmma,         ///< wgmma.mma_async
  TensorMma,     ///< tcgen05.mma
  TensorCopy,    ///< tcgen05.cp
  TensorLoad,    ///< tcgen05.ld
  TensorStore,   ///< tcgen05.st
};

/// The way by which an engine reaches shared and global memory.
enum class Proxy : uint8_t {
  /// It reaches neither.
  None,
  Generic,
  /// It sees generic accesses only after a `fence.proxy.async`.
  Async,
};

/// How threads learn that an access has finished.
enum class Completion : uint8_t {
  /// It has, for the thread that made it, when the next instruction starts.
  Immediate,
  /// The issuer waits for all of its kind, before it next synchronizes.
  Wait,
  /// It joins a queue of groups, and the issuer waits for all but the youngest.
  Group,
  /// A later commit arrives at an mbarrier, at which any thread can wait.
  Commit,
  /// It credits its bytes to an mbarrier, at which any thread can wait.
  Mbarrier,
};

/// The threads that start one access.
enum class Issuer : uint8_t {
  Thread,
  Warp,
  Warpgroup,
  /// One thread of the role, and the same one for every such engine.
  Elected,
};

/// One row of the table.
struct EngineInfo {
  Engine engine;
  /// What a reason calls its op. If empty, that is a "load" or a "store".
  llvm::StringRef noun;
  Proxy proxy;
  Completion completion;
  Issuer issuer;
  /// The queues of `truchet.wait` that cover its reads and its writes.
  llvm::StringRef readQueue;
  llvm::StringRef writeQueue;
  /// The engines whose earlier accesses, by the same issuer, it follows with no
  /// wait.
  llvm::ArrayRef<Engine> runsAfter;
  /// Whether barriers order it against other threads only with the help of
  /// `tcgen05.fence`.
  bool needsTensorFences = false;
};

llvm::ArrayRef<EngineInfo> getEngines();
const EngineInfo &getInfo(Engine engine);

inline bool usesAsyncProxy(Engine engine) {
  return getInfo(engine).proxy == Proxy::Async;
}

inline bool completesByCommit(Engine engine) {
  return getInfo(engine).completion == Completion::Commit;
}

/// Whether an access may still be under way as its role next synchronizes.
inline bool runsInBackground(Engine engine) {
  Completion completion = getInfo(engine).completion;
  return completion != Completion::Immediate && completion != Completion::Wait;
}

} // namespace truchet

#endif // TRUCHET_TARGET_ENGINES_H
