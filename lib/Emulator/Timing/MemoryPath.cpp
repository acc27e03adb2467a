//===- MemoryPath.cpp - Global memory, as one SM sees it ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/MemoryPath.h"

#include <cmath>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// A prime, so that strided addresses spread over the entries.
static constexpr unsigned numL1Entries = 4093;
/// The part of L2's latency that does not follow the SMs' clock.
static constexpr double fixedLatencyShare = 0.49;

static double getSectorBytes(const GlobalEvent &access) {
  return double(access.sectors) * bytesPerSector;
}

MemoryPath::MemoryPath(const Surroundings &surroundings, MemoryShare &share,
                       Journal &journal, double l1Bytes)
    : surroundings(surroundings), share(share), journal(journal),
      l1Bytes(l1Bytes), l1(numL1Entries) {
  const Gpu &gpu = surroundings.gpu;
  double speed = surroundings.megahertz / gpu.topMegahertz;
  l2Latency = gpu.l2Latency * std::lerp(1.0, speed, fixedLatencyShare);
  dramLatency = l2Latency + (gpu.dramLatency - gpu.l2Latency) * speed;
  bulkDramLatency = l2Latency + (gpu.bulkDramLatency - gpu.l2Latency) * speed;
}

Cycles MemoryPath::getCycles(double bytes, double rate) const {
  return bytes * surroundings.numSharers * surroundings.megahertz / rate;
}

Moment MemoryPath::useDram(Moment issued, const GlobalEvent &access,
                           Site site) {
  double bytes =
      getSectorBytes(access) * surroundings.reuse.getLocality(access).dramShare;
  if (!bytes)
    return issued;
  // All SMs start in step, so none has anything to make up for at first.
  if (share.dram.busy)
    issued.time -= surroundings.slack;
  return share.dram.serve(journal, issued,
                          getCycles(bytes, surroundings.gpu.dramRate), site);
}

Moment MemoryPath::fetch(Moment issued, const GlobalEvent &access,
                         Activity latency, Site site) {
  const Gpu &gpu = surroundings.gpu;
  const Locality &locality = surroundings.reuse.getLocality(access);
  double bytes = getSectorBytes(access);
  Cycles inL2 =
      std::lerp(getCycles(bytes, gpu.l2ReadRate),
                getCycles(bytes, gpu.l2MergedRate), locality.mergedShare);
  Moment served = getLater(share.l2.serve(journal, issued, inL2, site),
                           useDram(issued, access, site));
  return journal.extend(
      served,
      served.time + std::lerp(l2Latency, dramLatency, locality.lateShare),
      latency, site);
}

Moment MemoryPath::receive(Moment issued, const GlobalEvent &access,
                           Site site) {
  Moment served =
      in.serve(journal, issued,
               getSectorBytes(access) / surroundings.gpu.inBytesPerCycle, site);
  double lateShare = surroundings.reuse.getLocality(access).lateShare;
  return journal.extend(
      served, served.time + std::lerp(l2Latency, bulkDramLatency, lateShare),
      Activity::CopyLatency, site);
}

static size_t getL1Index(uint64_t sector, uint32_t owner) {
  return (sector + owner) % numL1Entries;
}

bool MemoryPath::isInL1(const GlobalEvent &access,
                        std::optional<uint32_t> owner) const {
  if (!owner)
    return false;
  uint64_t sector = access.address / bytesPerSector;
  const L1Entry &entry = l1[getL1Index(sector, *owner)];
  return entry.sector == sector && entry.owner == *owner &&
         entry.sectors >= access.sectors &&
         loadedBytes - entry.loadedBefore < l1Bytes;
}

Moment MemoryPath::load(Moment issued, const GlobalEvent &access,
                        Activity latency, std::optional<uint32_t> owner,
                        Site site) {
  uint64_t sector = access.address / bytesPerSector;
  L1Entry *entry = owner ? &l1[getL1Index(sector, *owner)] : nullptr;
  if (entry && isInL1(access, owner)) {
    // DRAM's bytes are spread over all the loads of a tensor, these too.
    useDram(issued, access, site);
    return getLater(entry->arrival,
                    journal.extend(issued,
                                   issued.time + surroundings.gpu.l1Latency,
                                   latency, site));
  }
  Moment served =
      in.serve(journal, issued,
               getSectorBytes(access) / surroundings.gpu.inBytesPerCycle, site);
  Moment arrival = fetch(served, access, latency, site);
  if (entry) {
    *entry = {sector, *owner, access.sectors, loadedBytes, arrival};
    loadedBytes += getSectorBytes(access);
  }
  return arrival;
}

Moment MemoryPath::send(Moment issued, const GlobalEvent &access, Site site) {
  const Gpu &gpu = surroundings.gpu;
  bool reduces = access.direction == Direction::Reduce;
  double bytes = getSectorBytes(access);
  Cycles inPort =
      bytes / (reduces ? gpu.reduceBytesPerCycle : gpu.outBytesPerCycle);
  Cycles inL2 = getCycles(bytes, reduces ? gpu.l2ReduceRate : gpu.l2WriteRate);
  // The way to L2 is apart from the way back, but both use its slices.
  share.l2.serve(journal, issued, getCycles(bytes, gpu.l2ReadRate), site);
  Moment sent = getLater(out.serve(journal, issued, inPort, site),
                         share.l2Writes.serve(journal, issued, inL2, site));
  return getLater(sent, useDram(issued, access, site));
}
