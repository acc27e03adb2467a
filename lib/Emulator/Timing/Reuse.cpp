//===- Reuse.cpp - What L2 saves a launch ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Reuse.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <deque>
#include <numeric>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

static constexpr unsigned numDirections = 3;

namespace {
/// Holds whole accesses, by the sector in which they start.
class Cache {
public:
  enum Outcome : uint8_t { Miss, Arriving, Hit };

  /// `inFlight` is how many bytes DRAM delivers during its latency.
  Cache(double capacity, double inFlight)
      : capacity(capacity), inFlight(inFlight) {}

  Outcome access(uint64_t address, double bytes) {
    uint64_t sector = address / bytesPerSector;
    auto [found, isNew] = entries.try_emplace(sector, Entry{bytes, filled, 0});
    found->second.lastUse = ++numUses;
    uses.emplace_back(sector, numUses);
    if (!isNew)
      return filled - found->second.filledBefore < inFlight ? Arriving : Hit;
    filled += bytes;
    held += bytes;
    evictTo(capacity);
    return Miss;
  }

  /// Notes that an access has written. Returns whether it is the first to.
  bool makeDirty(uint64_t address) {
    auto found = entries.find(address / bytesPerSector);
    return found == entries.end() ||
           !std::exchange(found->second.isDirty, true);
  }

  /// Makes room for bytes that no later access asks for.
  void pass(double bytes) {
    filled += bytes;
    evictTo(capacity - bytes);
  }

  double getFilledBytes() const { return filled; }

private:
  struct Entry {
    double bytes, filledBefore;
    uint64_t lastUse;
    bool isDirty = false;
  };

  void evictTo(double bytes) {
    for (; held > bytes && !uses.empty(); uses.pop_front()) {
      auto [sector, use] = uses.front();
      auto found = entries.find(sector);
      if (found->second.lastUse != use)
        continue;
      held -= found->second.bytes;
      entries.erase(found);
    }
  }

  double capacity, inFlight, held = 0, filled = 0;
  uint64_t numUses = 0;
  llvm::DenseMap<uint64_t, Entry> entries;
  /// Sectors, with the number of the use. Only a sector's last use counts.
  std::deque<std::pair<uint64_t, uint64_t>> uses;
};
} // namespace

/// A stream's bytes.
struct Reuse::Tally {
  double accessed = 0, missed = 0, late = 0;
  /// Written over what L2 holds from a read, as in an update in place.
  double updated = 0;
};

unsigned Reuse::findStream(uint64_t address, Direction direction) const {
  auto found = llvm::partition_point(tensors, [&](const Labels::Tensor &each) {
    return each.address + each.size <= address;
  });
  if (found == tensors.end() || address < found->address)
    found = std::prev(tensors.end());
  return (found - tensors.begin()) * numDirections + unsigned(direction);
}

/// The bytes that a run moves in one direction, on average.
static double getMeanBytes(const Recording &recording, unsigned direction) {
  double bytes = 0;
  for (const Outline &outline : recording.outlines)
    bytes += outline.bytes[direction];
  return bytes / recording.outlines.size();
}

/// The outlines give the launch's bytes, and the traces how streams share them.
std::vector<double> Reuse::countBytes(const Recording &recording) const {
  std::vector<double> bytes(localities.size());
  std::array<double, numDirections> traced = {};
  for (const ClusterTrace &trace : recording.traces)
    for (const WarpTrace &warp : trace.warps)
      for (const Event &event : warp.events)
        if (const auto *access = std::get_if<GlobalEvent>(&event)) {
          bytes[findStream(access->address, access->direction)] +=
              access->sectors;
          traced[unsigned(access->direction)] += access->sectors;
        }
  for (unsigned direction = 0; direction < numDirections; ++direction) {
    double total = getMeanBytes(recording, direction) * recording.numRuns;
    if (!traced[direction]) {
      bytes[bytes.size() - numDirections + direction] = total;
      continue;
    }
    for (size_t i = direction; i < bytes.size(); i += numDirections)
      bytes[i] *= total / traced[direction];
  }
  return bytes;
}

/// The touches of clusters that start together, in the order of their times.
static std::vector<Touch> mergeTouches(llvm::ArrayRef<Footprint> wave) {
  std::vector<Touch> touches;
  for (const Footprint &footprint : wave)
    for (Touch touch : footprint.touches) {
      touch.progress *= footprint.work;
      touches.push_back(touch);
    }
  llvm::stable_sort(touches, [](const Touch &a, const Touch &b) {
    return a.progress < b.progress;
  });
  return touches;
}

std::vector<Reuse::Tally> Reuse::play(const Recording &recording,
                                      const Gpu &gpu,
                                      uint64_t residentClusters) const {
  double bytesOfRun = 0;
  for (unsigned direction = 0; direction < numDirections; ++direction)
    bytesOfRun += getMeanBytes(recording, direction);
  Cache cache(gpu.l2Bytes,
              gpu.dramRate * gpu.bulkDramLatency / gpu.topMegahertz);
  std::vector<Tally> tallies(localities.size());
  llvm::ArrayRef<Footprint> rest = recording.footprints;
  uint64_t runsLeft = recording.numRuns;
  while (!rest.empty()) {
    llvm::ArrayRef<Footprint> wave = rest.take_front(residentClusters);
    rest = rest.drop_front(wave.size());
    // The last wave that is known stands for all that follow.
    double weight = rest.empty() ? double(runsLeft) / wave.size() : 1;
    runsLeft -= wave.size();
    double played = 0, filledBefore = cache.getFilledBytes();
    for (const Touch &touch : mergeTouches(wave)) {
      Cache::Outcome outcome = cache.access(touch.address, touch.bytes);
      Tally &tally = tallies[findStream(touch.address, touch.direction)];
      tally.accessed += weight * touch.bytes;
      tally.missed += weight * touch.bytes * (outcome == Cache::Miss);
      tally.late += weight * touch.bytes * (outcome != Cache::Hit);
      if (touch.direction != Direction::Read &&
          cache.makeDirty(touch.address) && outcome != Cache::Miss)
        tally.updated += weight * touch.bytes;
      played += touch.bytes;
    }
    // What the footprints leave out of this wave evicts too.
    double omitted = bytesOfRun * wave.size() - played;
    if (played && omitted > 0)
      cache.pass((cache.getFilledBytes() - filledBefore) * omitted / played);
  }
  return tallies;
}

Reuse::Reuse(const Recording &recording, const Gpu &gpu,
             uint64_t residentClusters)
    : tensors(recording.tensors) {
  llvm::sort(tensors, [](const Labels::Tensor &a, const Labels::Tensor &b) {
    return a.address < b.address;
  });
  constexpr uint64_t boundless = uint64_t(1) << 62;
  tensors.push_back({"", boundless, boundless});
  localities.resize(tensors.size() * numDirections);

  std::vector<double> bytes = countBytes(recording);
  std::vector<Tally> tallies = play(recording, gpu, residentClusters);
  std::vector<double> missShares;
  double allocated = 0, written = 0;
  for (auto [stream, tally] : llvm::enumerate(tallies)) {
    size_t tensor = stream / numDirections;
    double size = tensors[tensor].size;
    double firstShare = size < bytes[stream] ? size / bytes[stream] : 1;
    double missShare = firstShare, lateShare = firstShare;
    double updateShare = 0;
    if (tally.accessed) {
      updateShare = tally.updated / tally.accessed;
      missShare = tally.missed / tally.accessed;
      lateShare = tally.late / tally.accessed;
      localities[stream].mergedShare = lateShare - missShare;
    }
    // The footprints end before they show that a small tensor stays in L2.
    if (size < gpu.l2Bytes / 2 && missShare > firstShare) {
      lateShare *= firstShare / missShare;
      missShare = firstShare;
    }
    missShares.push_back(missShare);
    localities[stream].lateShare = lateShare;
    allocated += missShare * bytes[stream];
    if (Direction(stream % numDirections) != Direction::Read)
      written += (missShare + updateShare) * bytes[stream];
    leastDramBytes +=
        std::min(firstShare, missShare + updateShare) * bytes[stream];
  }

  // What is written goes to DRAM when any other access needs its room.
  double dirtyShare = allocated ? written / allocated : 0;
  for (auto [stream, locality] : llvm::enumerate(localities)) {
    bool fetches = Direction(stream % numDirections) != Direction::Write;
    locality.dramShare = missShares[stream] * (fetches + dirtyShare);
    dramBytes += locality.dramShare * bytes[stream];
  }
}
