//===- Sass.h - A kernel's machine code -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The hardware has no interlocks for instructions of fixed latency. ptxas
// writes into each instruction how long its warp must then stall, and which of
// six scoreboards it sets and waits for. So the listing holds the schedule.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_SASS_H
#define TRUCHET_LIB_EMULATOR_TIMING_SASS_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace truchet::emulator::timing {

/// What an instruction does, as far as it concerns more than its own pipe.
enum class SassKind : uint8_t {
  /// Anything that works on registers alone; `mma.sync` too.
  Compute,
  Branch,
  Call,
  Return,
  Exit,
  /// SHFL.
  Shuffle,
  /// LDC, LDCU and ULDC.
  LoadConstant,
  /// LDL and STL, which spills use.
  LoadLocal,
  StoreLocal,
  /// Of shared, global or generic addresses; `ldmatrix` and `stmatrix` too.
  Load,
  Store,
  Atomic,
  /// LDGSTS, which is `cp.async`.
  Copy,
  /// UTMALDG, UTMASTG, UTMAREDG, UBLKCP and UBLKRED.
  BulkCopy,
  /// LDGDEPBAR and UTMACMDFLUSH. Their scoreboard counts one until the warp's
  /// earlier copies, or bulk copies, are complete.
  CommitCopies,
  CommitBulkCopies,
  /// DEPBAR: waits until at most `pending` count on `awaitedScoreboard`.
  WaitScoreboard,
  /// HGMMA, QGMMA and IGMMA.
  Wgmma,
  /// WARPGROUP.ARRIVE.
  WgmmaFence,
  /// WARPGROUP.DEPBAR: waits until at most `pending` groups are incomplete.
  WgmmaWait,
  /// UTC*MMA and UTCCP.
  TensorMma,
  /// UTCBAR.
  TensorCommit,
  /// LDTM and STTM.
  TensorLoad,
  TensorStore,
  /// Arrives at an mbarrier or expects bytes there.
  MbarrierArrive,
  MbarrierWait,
  /// STAS and REDAS, which are `st.async` and `red.async`.
  AsyncStore,
  /// BAR.
  Barrier,
  ClusterArrive,
  ClusterWait,
  /// UGETNEXTWORKID.
  CancelCluster,
  /// MEMBAR and FENCE.
  Fence,
};

struct SassInstruction {
  static constexpr uint8_t noScoreboard = 7;

  /// "MUFU" of "MUFU.EX2".
  llvm::StringRef getMnemonic() const {
    return llvm::StringRef(opcode).split('.').first;
  }

  /// With its modifiers.
  std::string opcode;
  std::string operands;
  SassKind kind = SassKind::Compute;
  bool isPredicated = false;
  /// Cycles until the warp may issue again.
  uint8_t stall = 0;
  /// The scheduler should prefer another warp next.
  bool yields = false;
  /// The scoreboards that count one until the results are written, and until
  /// the operands are read.
  uint8_t writeScoreboard = noScoreboard, readScoreboard = noScoreboard;
  /// A bit for each scoreboard that must be at zero first.
  uint8_t waitMask = 0;
  /// Of the waits that leave some work incomplete.
  uint8_t awaitedScoreboard = noScoreboard, pending = 0;
  /// A wgmma that ends its group.
  bool commits = false;
  /// The indices of the instructions that a branch or a call may go to.
  std::vector<uint32_t> targets;
  /// The line number that the listing gives; 0 for none.
  uint32_t tag = 0;
  /// An index in `Recording::lines`.
  uint32_t line = 0;
};

/// Reads what `nvdisasm -c -hex -g` prints. The entry's first instruction is
/// first, and the functions that it may call follow.
llvm::Expected<std::vector<SassInstruction>> parseSass(llvm::StringRef listing,
                                                       llvm::StringRef entry);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_SASS_H
