//===- Launch.cpp - One run of a kernel -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Clusters start only when a host thread has nothing else to run, so that few
// are in memory at once. One that spins on global memory goes to the back of
// the queue, and lets another start if the GPU has room for it. One that claims
// something there by an atomic lets a few others run, or the first cluster
// would take every ticket and no hand-over between clusters would be tested.
//
//===----------------------------------------------------------------------===//

#include "Machine/Cluster.h"
#include "Machine/Report.h"
#include "Machine/Watch.h"
#include "truchet/Emulator/ProgressLine.h"

#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/raw_ostream.h"

#include <condition_variable>
#include <numeric>

using namespace truchet::emulator;

namespace {
class Scheduler {
public:
  explicit Scheduler(Launch &launch);
  std::vector<Finding> run();

private:
  struct Stalled {
    std::unique_ptr<Cluster> cluster;
    /// The value of `epoch` when its last turn began.
    uint64_t epoch;
  };
  using Lock = std::unique_lock<std::mutex>;

  bool canStart() const {
    return started + cancelled < numClusters &&
           stalled.size() + yielded.size() + running <
               launch.maxResidentClusters;
  }
  /// Of the cluster that has a given place in the order of starting.
  uint64_t getLinearId(uint64_t ordinal) const;
  std::unique_ptr<Cluster> pick(Lock &lock);
  std::unique_ptr<Cluster> start(Lock &lock);
  std::optional<uint64_t> cancel();
  void retire(Cluster &cluster);
  void reportProgress() const;
  /// Waits a short while for another host thread.
  void wait(Lock &lock);
  void work();

  Launch &launch;
  uint64_t numClusters;
  Order order;
  std::vector<uint64_t> shuffled;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Stalled> stalled;
  std::deque<std::unique_ptr<Cluster>> yielded;
  std::vector<std::vector<Row>> spareStorage;
  uint64_t started = 0, cancelled = 0, retired = 0;
  unsigned running = 0;
  /// Counts the turns in which something happened.
  uint64_t epoch = 0;
  bool stopped = false;
  std::atomic<bool> interrupted = false;
  /// By the cluster's ordinal, which makes them independent of host threads.
  std::map<uint64_t, std::vector<Finding>> findings;
  std::map<uint64_t, std::string> printed;
  size_t printedBytes = 0;
};
} // namespace

Scheduler::Scheduler(Launch &launch)
    : launch(launch),
      numClusters(getVolume(launch.grid) / launch.getCtasPerCluster()),
      order(launch.options.order.value_or(
          launch.options.seed ? Order::Shuffled : Order::Forward)) {
  if (order != Order::Shuffled)
    return;
  shuffled.resize(numClusters);
  std::iota(shuffled.begin(), shuffled.end(), 0);
  llvm::shuffle(shuffled.begin(), shuffled.end(),
                std::mt19937_64(launch.options.seed));
}

uint64_t Scheduler::getLinearId(uint64_t ordinal) const {
  if (order == Order::Shuffled)
    return shuffled[ordinal];
  return order == Order::Reverse ? numClusters - 1 - ordinal : ordinal;
}

std::unique_ptr<Cluster> Scheduler::start(Lock &lock) {
  uint64_t ordinal = started++;
  uint64_t linearId = getLinearId(ordinal);
  std::vector<Row> storage;
  if (!spareStorage.empty()) {
    storage = std::move(spareStorage.back());
    spareStorage.pop_back();
  }
  ++running;
  lock.unlock();
  auto cluster =
      std::make_unique<Cluster>(launch, ordinal, linearId, std::move(storage));
  lock.lock();
  return cluster;
}

/// Takes the cluster that would start last. Those that fill the GPU at first
/// count as started, although they run one after another here.
std::optional<uint64_t> Scheduler::cancel() {
  Lock lock(mutex);
  if (std::max(started, launch.maxResidentClusters) + cancelled >= numClusters)
    return std::nullopt;
  reportProgress();
  return getLinearId(numClusters - ++cancelled);
}

void Scheduler::wait(Lock &lock) {
  changed.wait_for(lock, Watch::period);
  lock.unlock();
  bool isInterrupted = Watch::isInterrupted();
  lock.lock();
  stopped |= isInterrupted;
}

std::unique_ptr<Cluster> Scheduler::pick(Lock &lock) {
  constexpr size_t maxYielded = 8;
  while (!stopped) {
    if (!yielded.empty()) {
      if (canStart() && yielded.size() + stalled.size() < maxYielded)
        return start(lock);
      std::unique_ptr<Cluster> cluster = std::move(yielded.front());
      yielded.pop_front();
      ++running;
      return cluster;
    }
    uint64_t patience =
        std::max<uint64_t>(maxIdlePolls / (stalled.size() + 1), 1024);
    auto it = llvm::find_if(stalled, [&](const Stalled &candidate) {
      return candidate.epoch != epoch ||
             (!canStart() && candidate.cluster->idlePolls < patience);
    });
    if (it != stalled.end()) {
      std::unique_ptr<Cluster> cluster = std::move(it->cluster);
      if (it->epoch != epoch)
        cluster->idlePolls = 0;
      stalled.erase(it);
      ++running;
      return cluster;
    }
    if (canStart())
      return start(lock);
    if (!running)
      break;
    wait(lock);
  }
  return nullptr;
}

void Scheduler::retire(Cluster &cluster) {
  constexpr size_t maxFaultyClusters = 64, maxPrintedBytes = 16 << 20;
  cluster.notify(&Observer::finished);
  if (!cluster.findings.empty())
    findings[cluster.ordinal] = std::move(cluster.findings);
  // A later cluster's error must not be lost among earlier ones' warnings.
  if (findings.size() > maxFaultyClusters) {
    std::vector<Finding> merged;
    for (auto &[ordinal, list] : findings)
      mergeFindings(merged, std::move(list));
    findings = {{findings.begin()->first, std::move(merged)}};
  }
  if (!cluster.printed.empty() && printedBytes < maxPrintedBytes) {
    printedBytes += cluster.printed.size();
    printed[cluster.ordinal] = std::move(cluster.printed);
  }
  spareStorage.push_back(std::move(cluster.storage));
  ++retired;
}

void Scheduler::reportProgress() const {
  const Options &options = launch.options;
  if (options.profile && !options.profile->progress)
    return;
  ProgressLine::report(options.check ? "checking" : "running",
                       double(retired + cancelled) / numClusters);
}

void Scheduler::work() {
  Watch watch(interrupted);
  Lock lock(mutex);
  while (std::unique_ptr<Cluster> cluster = pick(lock)) {
    uint64_t epochBefore = epoch, eventsBefore = cluster->events;
    reportProgress();
    lock.unlock();
    Cluster::Status status = cluster->run();
    lock.lock();
    if (cluster->events != eventsBefore) {
      // A cluster's own events are no reason to run it again at once.
      epochBefore += epochBefore == epoch;
      ++epoch;
    }
    if (status == Cluster::Status::Stalled) {
      stalled.push_back({std::move(cluster), epochBefore});
    } else if (status == Cluster::Status::Yielded) {
      yielded.push_back(std::move(cluster));
    } else {
      stopped |= status == Cluster::Status::Stopped;
      retire(*cluster);
      lock.unlock();
      cluster.reset();
      lock.lock();
    }
    --running;
    changed.notify_all();
  }
  // After a fault, the clusters that still run may take long.
  while (running)
    wait(lock);
}

std::vector<Finding> Scheduler::run() {
  const Options &options = launch.options;
  launch.cancelCluster = [this] { return cancel(); };
  uint64_t numThreads = std::min<uint64_t>(
      {llvm::hardware_concurrency(options.hostThreads).compute_thread_count(),
       numClusters, launch.maxResidentClusters});
  // Clusters that talk to each other repeat a run only on one host thread.
  if (launch.program.communicates &&
      (options.check || options.seed || options.order))
    numThreads = 1;
  {
    llvm::DefaultThreadPool pool(llvm::hardware_concurrency(numThreads));
    for (uint64_t helper = 1; helper < numThreads; ++helper)
      pool.async([&] { work(); });
    work();
  }

  if (!stopped && !stalled.empty()) {
    std::vector<Cluster *> clusters;
    for (Stalled &entry : stalled)
      clusters.push_back(entry.cluster.get());
    llvm::sort(clusters,
               [](Cluster *a, Cluster *b) { return a->ordinal < b->ordinal; });
    clusters.front()->stop(
        describeHang(clusters, numClusters - started - cancelled));
  }
  for (Stalled &entry : stalled)
    retire(*entry.cluster);
  for (std::unique_ptr<Cluster> &cluster : yielded)
    retire(*cluster);

  ProgressLine::erase();
  for (auto &[ordinal, text] : printed) {
    if (options.print)
      options.print(text);
    else
      (llvm::outs() << text).flush();
  }
  if (interrupted)
    return {makeFinding(FindingKind::Limit,
                        {locateEntry(launch.program), interruptedMessage})};
  std::vector<Finding> merged;
  for (auto &[ordinal, list] : findings)
    mergeFindings(merged, std::move(list));
  return merged;
}

static Dim3 delinearize(uint64_t index, unsigned width, unsigned height) {
  return {unsigned(index % width), unsigned(index / width % height),
          unsigned(index / width / height)};
}

Dim3 Launch::getClusterId(uint64_t linearId) const {
  return delinearize(linearId, grid[0] / clusterShape[0],
                     grid[1] / clusterShape[1]);
}

Dim3 Launch::getIdInCluster(unsigned rank) const {
  return delinearize(rank, clusterShape[0], clusterShape[1]);
}

Dim3 Launch::getCtaId(uint64_t clusterLinearId, unsigned rank) const {
  Dim3 id = getClusterId(clusterLinearId), inner = getIdInCluster(rank);
  for (unsigned axis = 0; axis < 3; ++axis)
    id[axis] = id[axis] * clusterShape[axis] + inner[axis];
  return id;
}

std::vector<Finding> Launch::run() {
  uint64_t clusterBytes = Cluster::estimateBytes(*this);
  if (clusterBytes > options.limits.clusterBytes)
    return {makeFinding(FindingKind::Limit,
                        {locateEntry(program),
                         "the registers and local memory of one cluster need " +
                             std::to_string(clusterBytes) +
                             " bytes of the host's, above the limit of " +
                             std::to_string(options.limits.clusterBytes)})};
  if (getVolume(grid) > options.limits.ctas)
    return {makeFinding(FindingKind::Limit,
                        {locateEntry(program),
                         "the grid has " + std::to_string(getVolume(grid)) +
                             " CTAs, above the limit of " +
                             std::to_string(options.limits.ctas)})};
  maxResidentClusters = std::clamp<uint64_t>(
      2 * options.limits.clusterBytes / clusterBytes, 1, maxResidentClusters);
  if (options.residentCtas)
    maxResidentClusters = std::clamp<uint64_t>(
        options.residentCtas / getCtasPerCluster(), 1, maxResidentClusters);
  return Scheduler(*this).run();
}
