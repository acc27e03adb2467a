//===- Clock.cpp - What is known to have happened -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Clock.h"

#include "llvm/ADT/STLExtras.h"

using namespace truchet;
using namespace truchet::emulator;

size_t Clock::find(Agent agent, size_t from) const {
  // Two clocks that are joined mostly have the same agents.
  for (size_t end = std::min(from + 3, entries.size()); from < end; ++from)
    if (entries[from].agent >= agent)
      return from;
  return std::partition_point(
             entries.begin() + from, entries.end(),
             [&](const Entry &entry) { return entry.agent < agent; }) -
         entries.begin();
}

LaneMask Clock::getCovered(Agent agent, uint32_t time, Views views) const {
  LaneMask lanes = 0;
  for (size_t at = find(agent);
       at < entries.size() && entries[at].agent == agent; ++at)
    if (entries[at].time >= time && entries[at].views & views)
      lanes |= entries[at].lanes;
  return lanes;
}

bool Clock::knowsAny(Agent first, Agent end) const {
  size_t at = find(first);
  return at < entries.size() && entries[at].agent < end;
}

static bool implies(const Clock::Entry &a, const Clock::Entry &b) {
  return a.time >= b.time && !(b.views & ~a.views);
}

void Clock::addAt(size_t first, Entry entry) {
  size_t end = first;
  for (; end < entries.size() && entries[end].agent == entry.agent; ++end)
    if (implies(entries[end], entry))
      entry.lanes &= ~entries[end].lanes;
  if (!entry.lanes)
    return;
  size_t kept = first;
  for (size_t at = first; at < end; ++at) {
    Entry old = entries[at];
    if (old.time == entry.time && old.views == entry.views)
      entry.lanes |= old.lanes;
    if (implies(entry, old))
      old.lanes &= ~entry.lanes;
    if (old.lanes)
      entries[kept++] = old;
  }
  if (kept == end) {
    entries.insert(entries.begin() + end, entry);
    return;
  }
  entries[kept] = entry;
  entries.erase(entries.begin() + kept + 1, entries.begin() + end);
}

void Clock::add(Entry entry) { addAt(find(entry.agent), entry); }

void Clock::join(const Clock &other, Views views, LaneMask lanes) {
  if (&other == this)
    return;
  // Copying the larger is much faster than merging it.
  if (views == view::All && lanes == allLanes &&
      other.entries.size() > 4 * entries.size())
    return join(std::exchange(*this, other));
  size_t at = 0;
  for (Entry entry : other.entries) {
    entry.views &= views;
    entry.lanes &= lanes;
    if (!entry.views || !entry.lanes)
      continue;
    at = find(entry.agent, at);
    if (at == entries.size() || entries[at] != entry)
      addAt(at, entry);
  }
}

void Clock::promote(Views from, Views to, LaneMask lanes) {
  Clock promoted;
  for (Entry entry : entries)
    if (entry.views & from && to & ~entry.views) {
      entry.views |= to;
      promoted.entries.push_back(entry);
    }
  join(promoted, view::All, lanes);
}

Clock &emulator::makeUnique(ClockRef &clock) {
  if (clock.use_count() != 1)
    clock = clock ? std::make_shared<Clock>(*clock) : std::make_shared<Clock>();
  return *clock;
}

void LaneClocks::split(LaneMask lanes) {
  for (size_t index = 0, count = groups.size(); index < count; ++index) {
    Group &group = groups[index];
    LaneMask inside = group.lanes & lanes;
    if (!inside || inside == group.lanes)
      continue;
    group.lanes &= ~lanes;
    groups.push_back({inside, group.clock});
  }
}

void LaneClocks::assign(LaneMask lanes, ClockRef clock) {
  for (Group &group : groups) {
    if (group.clock == clock)
      lanes |= group.lanes;
    group.lanes &= ~lanes;
  }
  llvm::erase_if(groups, [](const Group &group) { return !group.lanes; });
  if (clock)
    groups.push_back({lanes, std::move(clock)});
}

void LaneClocks::acquire(LaneMask lanes, const ClockRef &clock, Views views) {
  if (!clock)
    return;
  split(lanes);
  for (Group &group : groups) {
    if (group.lanes & lanes && group.clock != clock)
      makeUnique(group.clock).join(*clock, views);
    lanes &= ~group.lanes;
  }
  if (!lanes)
    return;
  groups.push_back({lanes, views == view::All ? clock : nullptr});
  if (views != view::All)
    makeUnique(groups.back().clock).join(*clock, views);
}

void LaneClocks::release(LaneMask lanes, Clock &into, Views views,
                         const Clock *joined) const {
  for (const Group &group : groups)
    if (group.lanes & lanes && group.clock.get() != joined)
      into.join(*group.clock, views);
  into.join(own, views, lanes);
}

void LaneClocks::promote(LaneMask lanes, Views from, Views to) {
  split(lanes);
  for (Group &group : groups)
    if (group.lanes & lanes)
      makeUnique(group.clock).promote(from, to);
  own.promote(from, to, lanes);
}
