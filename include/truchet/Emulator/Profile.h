//===- Profile.h - Where a launch's time goes -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_PROFILE_H
#define TRUCHET_EMULATOR_PROFILE_H

#include "truchet/Emulator/Results.h"

#include "llvm/Support/Error.h"

#include <functional>

namespace truchet::emulator {

/// A GPU that the timing model has constants for.
struct ModelledGpu {
  /// Such as "h100".
  llvm::StringRef name;
  /// For `Options::arch` and `Options::sms`.
  llvm::StringRef arch;
  unsigned sms;
};

llvm::ArrayRef<ModelledGpu> getModelledGpus();

/// What NVIDIA's tools make of one kernel.
struct Disassembly {
  /// What `nvdisasm -c -hex -g` prints, after `ptxas -lineinfo`.
  std::string listing;
  /// Of a thread at entry.
  unsigned registers = 0;
};

struct ProfileOptions {
  /// "h100", "h200", "b200" or "gb200".
  std::string gpu;
  /// GPUs with the same target and SMs, for which each launch is predicted too.
  /// That costs little, since the launch is emulated only once.
  std::vector<std::string> twins;
  /// Assembles one entry of a module for the module's `.target`.
  std::function<llvm::Expected<Disassembly>(
      llvm::StringRef ptx, llvm::StringRef entry, llvm::StringRef arch)>
      disassemble;
  /// Is told, on the launching thread, what is under way and how far it is.
  std::function<void(llvm::StringRef stage, double fraction)> progress;
};

/// How busy one of the GPU's units is.
struct UnitUse {
  /// Such as "tensor cores", "shared memory" or "DRAM".
  std::string name;
  /// Of its peak, over the whole launch.
  double share = 0;
};

/// Cycles that a role spends at one line waiting for one thing.
struct Stall {
  /// A barrier by its label, or a unit, such as "tensor cores".
  std::string awaited;
  bool isBarrier = false;
  /// The role whose signal came last, and where it gave it. Empty for a unit.
  std::string provider;
  Location providedAt;
  /// What it does there: "fills", "signals" or "reaches".
  std::string action;
  double cycles = 0;
};

struct LineProfile {
  Location location;
  double workingCycles = 0;
  /// The longest first.
  std::vector<Stall> stalls;
};

/// Cycles are those of an average warp of the role, in one cluster's run.
struct RoleProfile {
  std::string name;
  unsigned numWarps = 0;
  double cycles = 0;
  std::vector<LineProfile> lines;
};

/// A link of the critical path.
struct PathStep {
  /// A role or a unit.
  std::string track;
  Location location;
  std::string activity;
  /// Of the path's length.
  double share = 0;
};

/// What one role or unit of one SM does over time.
struct Track {
  struct Slice {
    /// In cycles from the cluster's start.
    double start = 0, end = 0;
    bool isWaiting = false;
    /// What is done, or what is awaited.
    std::string name;
    Location location;
  };
  std::string name;
  bool isUnit = false;
  /// In order, and without overlap.
  std::vector<Slice> slices;
};

/// A known cause of lost time.
struct Diagnosis {
  /// Such as "bank-conflict", "serialized-wgmma" or "tail-wave".
  std::string kind;
  /// Has no file if the cause is the whole launch's.
  Location location;
  std::string message;
  /// Roughly, the share of the time that it costs.
  double share = 0;
};

struct LaunchProfile {
  std::string name;
  /// Why there is no profile. If it is set, nothing below is.
  std::optional<std::string> refusal;
  double microseconds = 0, low = 0, high = 0;
  /// The microseconds under each of a fixed series of perturbed constants.
  std::vector<double> trials;
  /// What the launch's bytes and FLOPs would take at the GPU's peaks: the
  /// larger of the two that follow.
  double floorMicroseconds = 0;
  double flopsFloorMicroseconds = 0, bytesFloorMicroseconds = 0;
  double tensorFlops = 0, dramBytes = 0;
  /// An SM's cycles, and the clock that turns them into time.
  double cycles = 0, megahertz = 0;
  uint64_t ctas = 0;
  unsigned ctasPerSm = 0;
  /// The CTAs of the grid over those that the GPU holds at once.
  double waves = 0;
  /// The share of the SMs' time in which they have no CTA.
  double idleShare = 0;
  /// One sentence on what bounds the kernel.
  std::string bound;
  std::vector<UnitUse> units;
  std::vector<RoleProfile> roles;
  std::vector<PathStep> criticalPath;
  /// The costliest first.
  std::vector<Diagnosis> diagnoses;
  std::vector<Track> timeline;
  /// What the model had to assume.
  std::vector<std::string> notes;
  /// The same launch on each of `ProfileOptions::twins`.
  std::vector<LaunchProfile> onTwins;
};

enum class Comparison : uint8_t { Faster, Slower, TooCloseToCall };

/// Whether the program with the times `a` is faster than that with `b`. Each is
/// a `LaunchProfile::trials`, or the sum of several. Every trial has to agree,
/// and by more than the model can resolve.
Comparison compareTrials(llvm::ArrayRef<double> a, llvm::ArrayRef<double> b);

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_PROFILE_H
