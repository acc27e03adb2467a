//===- Results.h - What an emulated run found -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_RESULTS_H
#define TRUCHET_EMULATOR_RESULTS_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace truchet::emulator {

/// The place that `.loc` names, or else the place in the PTX text.
struct Location {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
  /// The line of the PTX text, whatever `file` is.
  unsigned ptxLine = 0;
};

enum class Severity { Warning, Error };

enum class FindingKind {
  /// The text is not PTX, or exceeds a limit of the reader.
  Malformed,
  /// The emulator lacks something, so the run is not judged.
  NotModelled,
  /// The run exceeded one of the emulator's `Limits`.
  Limit,
  Race,
  ProxyFence,
  AsyncRegister,
  Mbarrier,
  NamedBarrier,
  Hang,
  Lifetime,
  OutOfBounds,
  Misaligned,
  Uninitialized,
  Divergence,
  InvalidOperand,
  Trap,
  /// A warning: a rule of the ISA that proven kernels are known to break.
  Convention,
};

/// The name that JSON uses, such as "out-of-bounds".
llvm::StringRef getName(FindingKind kind);

/// Some lanes of one warp.
struct Threads {
  unsigned cta[3] = {0, 0, 0};
  unsigned warp = 0;
  uint32_t lanes = 0;
  /// Empty unless the launch had labels.
  std::string role;
};

/// A message at a place, with the threads that were there.
struct Remark {
  Location location;
  std::string message;
  std::optional<Threads> threads;
};

/// The threads that the cure of a race must bring together.
enum class Reach { None, Warp, Cta, Cluster, Grid };

/// One fault, however many threads repeat it.
struct Finding {
  Severity severity = Severity::Error;
  FindingKind kind = FindingKind::Race;
  Remark primary;
  /// The other access of a race, the other waiters of a hang, and so on.
  std::vector<Remark> notes;
  /// The buffer or barrier concerned, by its label if it has one.
  std::string object;
  /// What is likely to mend the fault.
  std::string cure;
  /// `None` unless the cure is to synchronize threads.
  Reach reach = Reach::None;

  /// Prints lines of the form `FILE:LINE:COL: error: ...`, then `note:` lines.
  void print(llvm::raw_ostream &os) const;
  llvm::json::Value toJSON() const;
};

/// An error that carries a whole finding.
struct FindingError : llvm::ErrorInfo<FindingError> {
  static char ID; // NOLINT(readability-identifier-naming)
  explicit FindingError(Finding finding) : finding(std::move(finding)) {}
  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }
  Finding finding;
};

/// The memory traffic of the instructions at one source line. A request is one
/// warp's execution of one instruction.
struct LineCounts {
  Location location;
  uint64_t sharedRequests = 0;
  /// Passes through the banks that the requests took, and that they would have
  /// taken without conflicts. The difference is the number of bank conflicts.
  uint64_t sharedWavefronts = 0;
  uint64_t idealSharedWavefronts = 0;
  uint64_t globalRequests = 0;
  /// Distinct bytes, 32-byte sectors and 128-byte lines, summed over requests.
  uint64_t globalBytes = 0;
  uint64_t globalSectors = 0;
  uint64_t globalCacheLines = 0;
  /// The narrowest and widest access of one thread, in bytes. Zero if the line
  /// has only bulk copies and MMAs.
  unsigned minAccessBytes = 0;
  unsigned maxAccessBytes = 0;
  /// The widest of those that go to global memory.
  unsigned maxGlobalAccessBytes = 0;
  /// The requests that are atomics or reductions, TMA's among them.
  uint64_t sharedAtomics = 0;
  uint64_t globalAtomics = 0;
};

/// The work of one role, summed over the grid. Without labels, each warpgroup
/// is a role. Cycles are estimates, of one SM's unit at its peak rate.
struct RoleCounts {
  std::string name;
  uint64_t warpInstructions = 0;
  uint64_t tensorFlops = 0;
  uint64_t specialFunctionOps = 0;
  uint64_t sharedWavefronts = 0;
  /// Moved between registers and tensor memory.
  uint64_t tensorMemoryBytes = 0;
  double issueCycles = 0;
  double tensorCycles = 0;
  double specialFunctionCycles = 0;
  double sharedCycles = 0;
};

/// The counts of one launch.
struct LaunchCounts {
  std::string entry;
  uint64_t ctas = 0;
  /// The most columns of tensor memory that one CTA held.
  unsigned tensorColumns = 0;
  std::vector<LineCounts> lines;
  std::vector<RoleCounts> roles;
};

enum class Outcome {
  /// Nothing but warnings.
  Clean,
  /// The kernel is at fault.
  Faulty,
  /// The PTX cannot be read.
  Malformed,
  /// No fault so far, but the emulator lacks something or reached a limit.
  NotModelled,
};

struct Results {
  std::vector<Finding> findings;
  /// One entry a launch, if `Options::count` is set.
  std::vector<LaunchCounts> counts;

  Outcome getOutcome() const;
  /// Prints every finding.
  void print(llvm::raw_ostream &os) const;
  /// `{"outcome": ..., "findings": [...]}`.
  llvm::json::Value toJSON() const;
};

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_RESULTS_H
