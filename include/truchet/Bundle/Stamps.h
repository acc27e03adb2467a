//===- Stamps.h - Clock stamps in a kernel ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stamped kernel takes one more argument, last: the address of a zeroed
// buffer. In its first CTA, the first thread of each copy of a role writes the
// SM's clock there before and after each wait. Every CTA writes when it starts
// and ends. The compiler and the reader both take the buffer's layout from
// here.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_BUNDLE_STAMPS_H
#define TRUCHET_BUNDLE_STAMPS_H

#include <cstdint>
#include <string>
#include <vector>

namespace truchet::bundle {

/// Says that a thread entered `site` when the low word of the clock was
/// `cycle`.
struct Stamp {
  /// One more than an index into `StampedLaunch::sites`, so 0 ends a log.
  uint32_t site;
  uint32_t cycle;
};

/// The low words of the SM's clock and of the GPU's timer, read together.
struct ClockReading {
  uint32_t cycle;
  uint32_t nanosecond;
};

/// What one thread records. It stops before the last of `stamps`.
struct StampLog {
  /// Makes the log's size a power of two, so that a mask finds its end.
  static constexpr unsigned capacity = (1 << 17) - 2;

  ClockReading start, end;
  Stamp stamps[capacity];
};

/// When a launch started and ended, in nanoseconds. Each SM has a slot, so that
/// atomics do not queue. The earliest start is kept as the largest complement,
/// which lets zero stand for none.
struct LaunchTimes {
  static constexpr unsigned slots = 256;

  uint64_t startComplements[slots];
  uint64_t ends[slots];
};

struct SourceLine {
  std::string file;
  unsigned line = 0;
};

/// A wait, or the work from its line to the next wait.
struct StampSite {
  SourceLine place;
  /// A barrier's name or a phrase. It is empty for work.
  std::string awaited;
  /// For an mbarrier: a role that completes its phases, and how and where.
  std::string provider;
  std::string action;
  SourceLine providedAt;
};

struct StampedRole {
  std::string name;
  /// Of one copy.
  unsigned warps = 0;
  /// The copies' logs follow each other, from this offset in the buffer.
  unsigned copies = 1;
  uint64_t firstLog = 0;
};

struct StampedLaunch {
  std::string entry;
  /// The offset of its `LaunchTimes` in the buffer.
  uint64_t times = 0;
  std::vector<StampedRole> roles;
  std::vector<StampSite> sites;
};

/// How to read the buffer of a stamped bundle.
struct StampPlan {
  uint64_t bufferBytes = 0;
  std::vector<StampedLaunch> launches;
};

} // namespace truchet::bundle

#endif // TRUCHET_BUNDLE_STAMPS_H
