//===- Knowledge.h - What a warp's lanes know -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_KNOWLEDGE_H
#define TRUCHET_LIB_EMULATOR_CHECK_KNOWLEDGE_H

#include "Check/Clock.h"
#include "Machine/Observer.h"

namespace truchet::emulator {

/// When some lanes of an agent did something.
struct Epoch {
  Agent agent;
  uint32_t time;
  LaneMask lanes;
};

constexpr unsigned numScopes = unsigned(Scope::Gpu) + 1;

/// The happens-before state of one warp, lane by lane.
class Knowledge {
public:
  explicit Knowledge(Agent self) : self(self) {}

  Epoch getEpoch(LaneMask lanes) const { return {self, now, lanes}; }

  /// The epoch's lanes that all of `lanes` know through synchronization.
  LaneMask getKnownToAll(LaneMask lanes, const Epoch &epoch, Views views) const;
  /// The epoch's lanes that know it of themselves.
  LaneMask getKnownToSelf(const Epoch &epoch, Views views) const;
  /// The epoch's lanes that at least one of `lanes` knows.
  LaneMask getKnownToAny(LaneMask lanes, const Epoch &epoch, Views views) const;
  bool knowsAny(Agent first, Agent end) const;

  /// Adds everything that the lanes have done or know to a clock.
  void release(LaneMask lanes, Clock &into, Views views = view::All,
               const Clock *joined = nullptr);
  /// Likewise, but as of their last release fence of the scope or a wider one.
  void releaseFenced(LaneMask lanes, Scope scope, Clock &into) const;
  /// Adds what any thread's `fence.sc` is known to have followed. Those fences
  /// are totally ordered, so one that follows a read of these lanes' next write
  /// can only come after them.
  void releaseSequenced(LaneMask lanes, Clock &into) const;
  bool hasFenced(Scope scope) const {
    return !fenced[unsigned(scope)].own.empty();
  }
  void acquire(LaneMask lanes, const ClockRef &clock, Views views = view::All);
  /// Takes a clock that holds all that the lanes know.
  void adopt(LaneMask lanes, ClockRef clock);
  /// Keeps a clock for an acquire fence of the scope, or of a wider one.
  void acquireLater(LaneMask lanes, Scope scope, const ClockRef &clock) {
    pending[unsigned(scope)].acquire(lanes, clock);
  }
  /// Each lane learns this of itself.
  void learn(const Clock::Entry &entry) { current.own.add(entry); }

  void meet(LaneMask lanes, LaneMask live, bool ordersMemory);
  void fence(LaneMask lanes, Fence fence, Ordering ordering);

  /// The clock that all lanes share, if there is one.
  const ClockRef *getCommonClock() const {
    return current.groups.size() == 1 ? &current.groups[0].clock : nullptr;
  }

private:
  void promote(LaneMask lanes, Views from, Views to);

  Agent self;
  /// Goes up after every release, so that later accesses are not covered.
  uint32_t now = 1;
  /// When all live lanes last met. That is so frequent that it stays out of the
  /// clocks until they are released.
  uint32_t lastMeeting = 0;
  /// No lane has learned anything by itself since.
  bool agreesOnOrder = true;
  LaneClocks current;
  std::array<LaneClocks, numScopes> fenced, pending;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_KNOWLEDGE_H
