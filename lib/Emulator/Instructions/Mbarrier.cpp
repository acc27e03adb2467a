//===- Mbarrier.cpp - Barriers in shared memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A phase completes as late as it can: when it has all its arrivals and bytes
// and some thread then looks at the barrier. Until then its copies are pending,
// and a byte too many is charged to the copy that brings it.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Mbarrier.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Instructions.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static constexpr int64_t maxCount = (1 << 20) - 1;

static bool fail(const Site &site, const Mbarrier &barrier,
                 const llvm::Twine &message, const llvm::Twine &cure,
                 const Site &other = {}, const llvm::Twine &note = "") {
  Cluster &cluster = site.warp->cluster;
  Finding finding = makeFinding(FindingKind::Mbarrier, site, message, cure);
  finding.object = getObjectName(cluster.launch, barrier.place);
  addNote(finding, other, note);
  cluster.stop(std::move(finding));
  return false;
}

llvm::StringRef emulator::getInitCure(const Warp &user, const Cta &owner) {
  if (&owner != &user.cta)
    return "put 'fence.mbarrier_init' and a cluster barrier between "
           "'mbarrier.init' and the first use";
  if (user.cluster.ctas.size() > 1)
    return "put a barrier between 'mbarrier.init' and the first use; if other "
           "CTAs use it too, 'fence.mbarrier_init' and a cluster barrier";
  return "put a barrier between 'mbarrier.init' and the first use";
}

Mbarrier *emulator::findMbarrier(const Site &site, Place place) {
  Mbarrier &barrier = place.region->cta->mbarriers[place.offset];
  if (barrier.isValid)
    return &barrier;
  barrier.place = place;
  fail(site, barrier,
       formatv("{0} uses {1} {2}", getShortName(*site.instruction),
               describe(barrier),
               barrier.init.warp ? "after 'mbarrier.inval'"
                                 : "before it is initialized"),
       barrier.init.warp ? "invalidate it only after every use"
                         : getInitCure(*site.warp, *place.region->cta),
       barrier.init, "it was invalidated here");
  return nullptr;
}

Mbarrier *emulator::findMbarrier(Warp &warp, const Site &site,
                                 const Address &address, bool mayBeRemote) {
  Place place = resolveShared(warp, *site.instruction, *LanesOf{site.lanes},
                              address, 8, 8, mayBeRemote);
  return place.region ? findMbarrier(site, place) : nullptr;
}

static void completeIfDue(Mbarrier &barrier) {
  if (barrier.pending || barrier.bytesIssued != barrier.bytesExpected)
    return;
  Cluster &cluster = barrier.place.region->cta->cluster;
  for (const std::function<void()> &work : barrier.work)
    work();
  barrier.work.clear();
  cluster.notify(&Observer::completedPhase, barrier);
  cluster.noteEvent();
  ++barrier.phase;
  barrier.pending = barrier.count;
  barrier.bytesExpected = barrier.bytesIssued = 0;
  barrier.refusedWarps = 0;
  barrier.earlierArrivals = std::exchange(barrier.arrivals, {});
}

/// Once the last arrival is in, no more bytes can be expected.
static bool checkBytes(const Mbarrier &barrier) {
  if (barrier.pending || barrier.bytesIssued <= barrier.bytesExpected)
    return true;
  return fail(barrier.lastCopy, barrier,
              formatv("copies deliver {0} to phase {1} of {2}, which expects "
                      "{3}",
                      plural(barrier.bytesIssued, "byte"), barrier.phase,
                      describe(barrier), barrier.bytesExpected),
              "expect every byte of each copy; a tensor copy counts its whole "
              "box, even beyond the tensor's edge",
              barrier.bytesExpected ? barrier.lastExpect
                                    : barrier.arrivals.back(),
              barrier.bytesExpected
                  ? "the bytes are expected here"
                  : "the phase's last arrival, with no bytes expected");
}

bool emulator::deliver(Warp &warp, const Site &site, Mbarrier &barrier,
                       uint32_t bytes, std::function<void()> work) {
  warp.cluster.notify(&Observer::signalled, warp, *site.instruction, site.lanes,
                      barrier, Signal{Signal::Deliver});
  barrier.bytesIssued += bytes;
  barrier.lastCopy = site;
  if (work)
    barrier.work.push_back(std::move(work));
  checkBacklog(site, barrier.work.size());
  if (barrier.bytesIssued - barrier.bytesExpected > maxCount)
    return fail(
        site, barrier,
        formatv("{0} has been delivered {1} more than it expects, "
                "beyond the limit of 2^20 - 1",
                describe(barrier),
                plural(barrier.bytesIssued - barrier.bytesExpected, "byte")),
        "expect the bytes of each copy");
  return checkBytes(barrier) && !warp.cluster.isStopped();
}

namespace {
struct Details {
  Address address;
  Ordering ordering;
  bool expects = false, arrives = false, drops = false, mayComplete = true;
  bool byParity = false, mayBlock = false;
};
} // namespace

/// The operand after the address.
static uint32_t getArgument(const Warp &warp, const Instruction &instruction,
                            unsigned lane) {
  return warp.registers[instruction.uses[2]][lane];
}

static void notifyAccess(Warp &warp, const Instruction &instruction,
                         LaneMask lanes, AccessKind kind, Place place) {
  if (!warp.cluster.isObserved())
    return;
  Access access{kind, {}, {}, 8, lanes};
  access.places.fill(place);
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
}

static void executeInit(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const Address &address = instruction.get<Details>().address;
  forEachAlike(
      warp, instruction.uses, lanes, [&](LaneMask group, unsigned lane) {
        Site site{&warp, &instruction, group};
        Place place =
            resolveShared(warp, instruction, lane, address, 8, 8, false);
        if (!place.region)
          return;
        notifyAccess(warp, instruction, group, AccessKind::BarrierInit, place);
        uint32_t count = getArgument(warp, instruction, lane);
        Mbarrier &barrier = warp.cta.mbarriers[place.offset];
        barrier = {.place = place,
                   .id = barrier.init.warp ? barrier.id
                                           : warp.cluster.numMbarriers++,
                   .firstPhase = barrier.firstPhase + barrier.phase + 1,
                   .isValid = true,
                   .count = count,
                   .pending = count,
                   .init = site};
        if (count < 1 || count > maxCount)
          fail(site, barrier,
               formatv("the count {0} of {1} is not between 1 and 2^20 - 1",
                       count, describe(barrier)),
               "");
      });
}

static void executeInvalidate(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  forEachAlike(warp, instruction.uses, lanes, [&](LaneMask group, unsigned) {
    Site site{&warp, &instruction, group};
    Mbarrier *barrier =
        findMbarrier(warp, site, instruction.get<Details>().address, false);
    if (!barrier)
      return;
    notifyAccess(warp, instruction, group, AccessKind::BarrierInval,
                 barrier->place);
    completeIfDue(*barrier);
    barrier->isValid = false;
    barrier->init = site;
  });
}

static bool expectBytes(const Site &site, Mbarrier &barrier, int64_t bytes) {
  barrier.bytesExpected += bytes;
  barrier.lastExpect = site;
  if (barrier.bytesExpected - barrier.bytesIssued <= maxCount)
    return true;
  return fail(
      site, barrier,
      formatv("{0} expects {1}, beyond the limit of 2^20 - 1",
              describe(barrier),
              plural(barrier.bytesExpected - barrier.bytesIssued, "byte")),
      "");
}

static bool arrive(const Site &site, Mbarrier &barrier, uint64_t count) {
  constexpr size_t maxRemembered = 8;
  if (!count || count > barrier.pending) {
    Site earlier =
        barrier.arrivals.empty() ? barrier.init : barrier.arrivals.back();
    return fail(site, barrier,
                formatv("{0} on phase {1} of {2}, which lacks only {3} of its "
                        "count of {4}",
                        plural(count, "arrival"), barrier.phase,
                        describe(barrier), barrier.pending, barrier.count),
                "make the barrier's count equal the arrivals of a phase",
                earlier,
                barrier.arrivals.empty() ? "the count is set here"
                                         : "the phase's latest arrival");
  }
  barrier.pending -= count;
  if (barrier.arrivals.size() == maxRemembered)
    barrier.arrivals.pop_back();
  barrier.arrivals.push_back(site);
  return checkBytes(barrier);
}

bool emulator::arriveAfter(Warp &warp, const Site &site, Mbarrier &barrier,
                           Signal signal, std::function<void()> work) {
  completeIfDue(barrier);
  warp.cluster.notify(&Observer::signalled, warp, *site.instruction, site.lanes,
                      barrier, signal);
  barrier.work.push_back(std::move(work));
  checkBacklog(site, barrier.work.size());
  return arrive(site, barrier, 1) && !warp.cluster.isStopped();
}

bool emulator::checkMulticast(const Site &site, uint16_t ranks) {
  Cluster &cluster = site.warp->cluster;
  if (ranks && !(ranks >> cluster.ctas.size()))
    return true;
  cluster.stop(
      makeFinding(FindingKind::OutOfBounds, site,
                  formatv("the multicast mask {0:x} is empty or out of "
                          "bounds of a cluster of {1}",
                          ranks, plural(cluster.ctas.size(), "CTA"))));
  return false;
}

/// The state that an arrival returns has the phase below the pending count.
static void executeSignal(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  const auto &details = instruction.get<Details>();
  forEachAlike(
      warp, instruction.uses, lanes, [&](LaneMask group, unsigned lane) {
        Site site{&warp, &instruction, group};
        Mbarrier *barrier = findMbarrier(warp, site, details.address, true);
        if (!barrier)
          return;
        uint64_t argument = getArgument(warp, instruction, lane);
        uint64_t numLanes = llvm::popcount(group);
        if (!details.expects && !details.arrives) {
          deliver(warp, site, *barrier, argument * numLanes, nullptr);
          return;
        }
        warp.cluster.work += 64;
        completeIfDue(*barrier);
        bool isRemote = details.address.space == Space::SharedCluster ||
                        barrier->place.region != &warp.cta.shared;
        warp.cluster.notify(
            &Observer::signalled, warp, instruction, group, *barrier,
            Signal{details.arrives ? Signal::Arrive : Signal::Expect,
                   details.ordering, isRemote});
        if (details.expects &&
            !expectBytes(site, *barrier, argument * numLanes))
          return;
        if (!details.arrives)
          return;
        uint64_t each = details.expects ? 1 : argument,
                 before = barrier->pending;
        if (!arrive(site, *barrier, each * numLanes))
          return;
        if (details.drops)
          barrier->count -= each * numLanes;
        if (!details.mayComplete && !barrier->pending)
          fail(site, *barrier,
               "an arrival with .noComplete completes " + describe(*barrier),
               "");
        warp.fill(instruction.defs[0], group, barrier->phase);
        for (unsigned member : LanesOf{group})
          warp.registers[instruction.defs[1]][member] =
              std::exchange(before, before - each);
      });
}

/// `try_wait` may suspend a thread for a while. Here it does so until no other
/// thread can run, though a seed makes it give up early at times. When
/// checking, a warp's first try fails wherever it could, which shows up a
/// missing loop.
static void executeWait(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const auto &details = instruction.get<Details>();
  Cluster &cluster = warp.cluster;
  forEachAlike(
      warp, instruction.uses, lanes, [&](LaneMask group, unsigned lane) {
        Mbarrier *barrier = findMbarrier(warp, {&warp, &instruction, group},
                                         details.address, false);
        if (!barrier)
          return;
        bool isImpatient = cluster.launch.options.check &&
                           !(barrier->refusedWarps & 1u << warp.index);
        if (!isImpatient || !barrier->bytesIssued || barrier->work.empty())
          completeIfDue(*barrier);
        uint32_t phase = getArgument(warp, instruction, lane);
        bool isComplete = details.byParity ? (barrier->phase ^ phase) & 1
                                           : barrier->phase != phase;
        Wait wait{Wait::Mbarrier, 0, barrier->place};
        if (isComplete) {
          cluster.notify(&Observer::passed, warp, instruction, group, *barrier,
                         details.ordering, details.byParity);
        } else if (details.mayBlock && !isImpatient && !cluster.timesOut &&
                   !cluster.chance(8)) {
          cluster.sawTryWait = true;
          return warp.block(group, wait);
        } else {
          cluster.sawSpin |= !details.mayBlock;
          barrier->refusedWarps |= 1u << warp.index;
          warp.idle(group, wait);
        }
        warp.fill(instruction.defs[0], group, isComplete ? ~0u : 0);
      });
}

static void executeCopyArrive(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  const auto &details = instruction.get<Details>();
  forEachAlike(warp, instruction.uses, lanes, [&](LaneMask group, unsigned) {
    Site site{&warp, &instruction, group};
    Mbarrier *barrier = findMbarrier(warp, site, details.address, false);
    if (!barrier)
      return;
    completeIfDue(*barrier);
    warp.cluster.notify(&Observer::signalled, warp, instruction, group,
                        *barrier, Signal{Signal::ArriveAfterCopies});
    barrier->work.push_back([&warp, group, serial = warp.copies.close()] {
      warp.copies.complete(group, serial);
    });
    if (details.arrives)
      arrive(site, *barrier, llvm::popcount(group));
  });
}

void emulator::decodeCopyArrive(Decoder &decoder) {
  decoder.take("arrive");
  Details details;
  details.arrives = decoder.take("noinc");
  Space space = decoder.takeSpace();
  decoder.takeType({Type::B64});
  details.address = Address::decode(decoder, 0, space);
  decoder.endControlUses();
  decoder.emit(executeCopyArrive, details);
}

static void decodeMbarrier(Decoder &decoder) {
  decoder.takeType({Type::B64});
  if (decoder.take("pending_count")) {
    decoder.signature(Type::U32, {Type::B64});
    return decoder.emit(
        lanewise([](uint64_t state) { return uint32_t(state >> 32); }));
  }
  Details details;
  Space space = decoder.takeSpace();
  details.drops = decoder.take("arrive_drop");
  details.arrives = details.drops || decoder.take("arrive");
  details.expects = decoder.take("expect_tx");
  details.mayComplete = !decoder.take("noComplete");
  details.byParity = decoder.take("parity");
  details.mayBlock = decoder.take("try_wait");
  bool waits = details.mayBlock || decoder.take("test_wait");
  details.ordering =
      takeOrdering(decoder, {waits             ? Semantics::Acquire
                             : details.arrives ? Semantics::Release
                                               : Semantics::Relaxed});
  Execute execute = waits                   ? executeWait
                    : decoder.take("init")  ? executeInit
                    : decoder.take("inval") ? executeInvalidate
                                            : executeSignal;
  if (execute == executeSignal && !details.arrives && !details.expects &&
      !decoder.take("complete_tx"))
    return decoder.notModelled();

  unsigned next = 0;
  if (waits || details.arrives)
    decoder.def(next++, waits ? Type::Pred : Type::B64);
  details.address = Address::decode(decoder, next++, space);
  if (details.arrives && !details.expects && decoder.getNumOperands() == next)
    decoder.useConstant(1);
  else if (execute != executeInvalidate)
    decoder.use(next++, Type::U32);
  if (details.mayBlock && decoder.getNumOperands() > next)
    decoder.operand(next);
  decoder.endControlUses();
  decoder.emit(execute, details);
}

void emulator::addMbarrierInstructions(InstructionSet &set) {
  set["mbarrier"] = decodeMbarrier;
}
