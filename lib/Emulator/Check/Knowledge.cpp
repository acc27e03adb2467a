//===- Knowledge.cpp - What a warp's lanes know ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Knowledge.h"

using namespace truchet::emulator;

static constexpr Views programOrder = view::Order | view::Memory;

LaneMask Knowledge::getKnownToAll(LaneMask lanes, const Epoch &epoch,
                                  Views views) const {
  if (epoch.agent == self && views & view::Order && epoch.time <= lastMeeting)
    return epoch.lanes;
  LaneMask known = epoch.lanes;
  for (const LaneClocks::Group &group : current.groups)
    if (group.lanes & lanes) {
      known &= group.clock->getCovered(epoch.agent, epoch.time, views);
      lanes &= ~group.lanes;
    }
  return lanes ? 0 : known;
}

LaneMask Knowledge::getKnownToSelf(const Epoch &epoch, Views views) const {
  if (epoch.agent == self && views & programOrder)
    return epoch.lanes;
  return epoch.lanes & current.own.getCovered(epoch.agent, epoch.time, views);
}

LaneMask Knowledge::getKnownToAny(LaneMask lanes, const Epoch &epoch,
                                  Views views) const {
  LaneMask known = getKnownToSelf(epoch, views) & lanes;
  for (const LaneClocks::Group &group : current.groups)
    if (group.lanes & lanes)
      known |= getKnownToAll(group.lanes, epoch, views);
  return known;
}

bool Knowledge::knowsAny(Agent first, Agent end) const {
  return llvm::any_of(current.groups, [&](const LaneClocks::Group &group) {
    return group.clock->knowsAny(first, end);
  });
}

void Knowledge::release(LaneMask lanes, Clock &into, Views views,
                        const Clock *joined) {
  current.release(lanes, into, views, joined);
  into.add({self, now++, lanes, Views(programOrder & views)});
  if (lastMeeting)
    into.add({self, lastMeeting, allLanes, view::Order});
}

void Knowledge::releaseFenced(LaneMask lanes, Scope scope, Clock &into) const {
  fenced[unsigned(scope)].release(lanes, into, view::All);
}

void Knowledge::releaseSequenced(LaneMask lanes, Clock &into) const {
  Clock sequenced;
  current.release(lanes, sequenced, view::Sequenced);
  sequenced.promote(view::Sequenced, programOrder);
  into.join(sequenced);
}

void Knowledge::acquire(LaneMask lanes, const ClockRef &clock, Views views) {
  current.acquire(lanes, clock, views);
  agreesOnOrder &= lanes == allLanes;
}

void Knowledge::adopt(LaneMask lanes, ClockRef clock) {
  current.assign(lanes, std::move(clock));
  agreesOnOrder = lanes == allLanes;
}

void Knowledge::meet(LaneMask lanes, LaneMask live, bool ordersMemory) {
  if (!ordersMemory && lanes == live && agreesOnOrder) {
    lastMeeting = now++;
    return;
  }
  auto joint = std::make_shared<Clock>();
  release(lanes, *joint, ordersMemory ? view::All : view::Relaxed);
  if (ordersMemory)
    adopt(lanes, std::move(joint));
  else
    acquire(lanes, joint);
  agreesOnOrder = lanes == live;
}

void Knowledge::promote(LaneMask lanes, Views from, Views to) {
  learn({self, now++, lanes, programOrder});
  current.promote(lanes, from, to);
}

void Knowledge::fence(LaneMask lanes, Fence fence, Ordering ordering) {
  switch (fence) {
  case Fence::BarrierInit:
    // The ISA speaks of the thread's own initializations only.
    return learn({self, now++, lanes, programOrder | view::InitFenced});
  case Fence::ProxyShared:
    return promote(lanes, view::Memory, view::FencedShared);
  case Fence::ProxyGlobal:
    return promote(lanes, view::Memory, view::FencedGlobal);
  case Fence::TensorMapRelease:
    return promote(lanes, view::Memory, view::MapReleased);
  case Fence::TensorMapAcquire:
    return promote(lanes, view::MapReleased, view::MapAcquired);
  case Fence::Sequential:
    return promote(lanes, view::Memory, view::Sequenced);
  case Fence::Mma:
  case Fence::TensorBefore:
  case Fence::TensorAfter:
    return;
  case Fence::Thread:
    break;
  }
  unsigned numReached = unsigned(ordering.scope) + 1;
  for (unsigned scope = 0; ordering.acquires() && scope < numReached; ++scope) {
    for (const LaneClocks::Group &group : pending[scope].groups)
      if (group.lanes & lanes)
        acquire(group.lanes & lanes, group.clock);
    pending[scope].assign(lanes, nullptr);
  }
  if (!ordering.releases())
    return;
  if (lastMeeting) {
    auto meeting = std::make_shared<Clock>();
    meeting->add({self, lastMeeting, allLanes, view::Order});
    current.acquire(lanes, meeting);
  }
  learn({self, now++, lanes, programOrder});
  for (unsigned scope = 0; scope < numReached; ++scope) {
    for (const LaneClocks::Group &group : current.groups)
      if (group.lanes & lanes)
        fenced[scope].assign(group.lanes & lanes, group.clock);
    fenced[scope].own.join(current.own, view::All, lanes);
  }
}
