//===- TensorMemory.cpp - Allocation of tensor memory ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Columns are handed out from the top, so that a kernel which assumes the
// address 0 fails here as it would beside another CTA. Where the ISA lets a
// warp wait for its peer, it does.
//
//===----------------------------------------------------------------------===//

#include "Machine/TensorMemory.h"

#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static bool fail(const Site &site, FindingKind kind, const llvm::Twine &message,
                 const llvm::Twine &cure, const Site &other = {},
                 const llvm::Twine &note = "") {
  Finding finding = makeFinding(kind, site, message, cure);
  finding.object = "tensor memory";
  addNote(finding, other, note);
  site.warp->cluster.stop(std::move(finding));
  return false;
}

TensorMemory::TensorMemory(Cta &cta) : cta(cta), warps(cta.warps.size()) {
  region.space = Space::Tensor;
  if (!region.allocate(getPlace(0, tensorColumns).offset,
                       cta.cluster.launch.options.check))
    llvm::report_bad_alloc_error("no room for tensor memory");
}

TensorMemory &TensorMemory::of(Cta &cta) {
  if (!cta.tensorMemory)
    cta.tensorMemory = std::make_unique<TensorMemory>(cta);
  return *cta.tensorMemory;
}

static const TensorMemory::Allocation *
findHolder(llvm::ArrayRef<TensorMemory::Allocation> allocations,
           unsigned column) {
  for (const TensorMemory::Allocation &each : llvm::reverse(allocations))
    if (column - each.first < each.count)
      return &each;
  return nullptr;
}

bool TensorMemory::access(Warp &warp, const Site &site, TensorAccess::Kind kind,
                          uint32_t serial, TensorBlock block) {
  unsigned column = block.firstColumn, end = column + block.numColumns;
  while (const Allocation *holder =
             column < end ? findHolder(allocations, column) : nullptr)
    column = holder->first + holder->count;
  if (column >= end) {
    warp.cluster.notify(&Observer::accessedTensor, warp, *site.instruction,
                        TensorAccess{kind, site.lanes, serial, &cta, block});
    return !warp.cluster.isStopped();
  }
  std::string what =
      formatv("{0} uses columns {1}-{2} of tensor memory",
              getShortName(*site.instruction), block.firstColumn, end - 1);
  if (&cta != &warp.cta)
    what += " in rank " + std::to_string(cta.rank);
  if (const Allocation *former = findHolder(freed, column))
    return fail(site, FindingKind::Lifetime,
                what + " after they were deallocated",
                "wait for every access, and put a barrier before "
                "'tcgen05.dealloc'",
                former->site, "they are deallocated here");
  return fail(site, FindingKind::OutOfBounds,
              formatv("{0}, but column {1} is out of bounds of what is "
                      "allocated",
                      what, column),
              "allocate enough columns first, and add the address that "
              "'tcgen05.alloc' gives",
              latest.site,
              formatv("this allocates columns {0}-{1}", latest.first,
                      latest.first + latest.count - 1));
}

void TensorMemory::checkAllFreed() const {
  if (!allocations.empty())
    fail(allocations.front().site, FindingKind::Lifetime,
         formatv("these {0} columns of tensor memory leak: the CTA exits "
                 "without deallocating them",
                 allocations.front().count),
         "run 'tcgen05.dealloc' on every path to the exit", cta.exit,
         "the CTA's last thread exits here");
}

TensorAddress TensorAddress::decode(Decoder &decoder, unsigned operand) {
  uint32_t use = decoder.getNumUses();
  return {use, uint32_t(decoder.useAddress(decoder.operand(operand),
                                           Space::Tensor))};
}

unsigned emulator::takeCtaGroup(Decoder &decoder) {
  std::optional<unsigned> index =
      decoder.takeOneOf({"cta_group::1", "cta_group::2"});
  if (!index)
    decoder.malformed("'" + decoder.statement.name + "' needs a .cta_group");
  return index.value_or(0) + 1;
}

void emulator::takeAligned(Decoder &decoder) {
  decoder.take("sync");
  decoder.take("aligned");
  decoder.next.meeting = Meeting::Aligned;
}

bool emulator::checkCtaGroup(Warp &warp, const Site &site, unsigned size) {
  size_t numCtas = warp.cluster.ctas.size();
  if (numCtas % size)
    return fail(site, FindingKind::InvalidOperand,
                formatv("{0} with .cta_group::2 needs pairs of CTAs, but the "
                        "cluster has {1}",
                        getShortName(*site.instruction),
                        plural(numCtas, "CTA")),
                "launch clusters of an even size");
  TensorMemory &memory = TensorMemory::of(warp.cta);
  if (!memory.groupSize) {
    memory.groupSize = size;
    memory.firstGrouped = site;
  }
  return memory.groupSize == size ||
         fail(site, FindingKind::InvalidOperand,
              formatv("{0} has .cta_group::{1}, but the kernel has used "
                      ".cta_group::{2}",
                      getShortName(*site.instruction), size, memory.groupSize),
              "give every tcgen05 instruction the same .cta_group",
              memory.firstGrouped, "the first with a .cta_group");
}

bool emulator::checkWholeWarp(const Site &site) {
  const Instruction &instruction = *site.instruction;
  if (site.lanes != allLanes)
    return fail(site, FindingKind::Divergence,
                getShortName(instruction) + " needs all 32 lanes, but lanes " +
                    formatRanges(~site.lanes) + " have exited or never existed",
                "");
  LaneMask alike = site.warp->getAlike(
      instruction.uses.take_front(instruction.numControlUses), allLanes);
  return alike == allLanes ||
         fail({site.warp, &instruction, ~alike}, FindingKind::Divergence,
              "the lanes of a warp give " + getShortName(instruction) +
                  " different operands",
              "give every lane the same address and count");
}

//===----------------------------------------------------------------------===//
// Allocation
//===----------------------------------------------------------------------===//

namespace {
/// The last use is the number of columns.
struct Details {
  unsigned groupSize;
  Address result;
};
} // namespace

/// Returns whether the warp goes on, once all of its group have come.
static bool meetPeer(Warp &warp, const Site &site) {
  unsigned groupSize = site.instruction->get<Details>().groupSize;
  if (!checkWholeWarp(site) || !checkCtaGroup(warp, site, groupSize))
    return false;
  if (groupSize == 1)
    return true;
  TensorMemory &memory = TensorMemory::of(warp.cta);
  unsigned &ticket = memory.warps[warp.index].ticket, peer = warp.cta.rank ^ 1;
  if (!ticket)
    ticket = ++memory.meetings;
  if (TensorMemory::of(warp.cluster.ctas[peer]).meetings >= ticket)
    return true;
  warp.block(site.lanes, {Wait::Peer, peer});
  return false;
}

static void leavePeer(Warp &warp) {
  TensorMemory::of(warp.cta).warps[warp.index].ticket = 0;
  warp.cluster.noteEvent();
}

static void executeAllocate(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  Site site{&warp, &instruction, lanes};
  if (!meetPeer(warp, site))
    return;
  TensorMemory &memory = TensorMemory::of(warp.cta);
  unsigned count = warp.registers[instruction.uses.back()][0];
  if (count < 32 || count > tensorColumns || !llvm::has_single_bit(count))
    return (void)fail(site, FindingKind::InvalidOperand,
                      formatv("cannot allocate {0} of tensor memory",
                              plural(count, "column")),
                      "ask for a power of two from 32 to 512");
  if (memory.relinquished.warp)
    return (void)fail(site, FindingKind::InvalidOperand,
                      "'tcgen05.alloc' comes after the CTA has given up its "
                      "permit to allocate",
                      "relinquish the permit after the last allocation",
                      memory.relinquished, "it is given up here");
  if (memory.latest.count && count > memory.latest.count)
    return (void)fail(site, FindingKind::InvalidOperand,
                      formatv("this allocation of {0} columns is larger than "
                              "the one before, of {1}",
                              count, memory.latest.count),
                      "allocate the largest first", memory.latest.site,
                      "the allocation before");
  // No allocation is smaller than this one, so one column tells for all.
  unsigned end = tensorColumns;
  while (end && findHolder(memory.allocations, end - count))
    end -= count;
  if (!end)
    return warp.block(lanes, {Wait::Columns, count});

  Access access{AccessKind::Write, {}, {}, 4, laneBit(0)};
  Place place = access.places[0] = resolveShared(
      warp, instruction, 0, instruction.get<Details>().result, 4, 4, false);
  if (!place.region)
    return;
  memory.latest = {end - count, count, site, place.offset};
  memory.allocations.push_back(memory.latest);
  Place columns = memory.getPlace(0, end - count);
  size_t size = memory.getPlace(0, count).offset;
  std::memset(columns.getData(), poison, size);
  if (uint8_t *tags = columns.getTags())
    std::memset(tags, Unwritten, size);
  fillBytes(place, 0, 4);
  std::memcpy(place.getData(), &memory.latest.first, 4);
  // The store is the whole warp's, so any of its lanes may read the address.
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  warp.cluster.notify(&Observer::met, warp, lanes, true);
  warp.cluster.notify(&Observer::allocatedTensor, warp.cta);
  leavePeer(warp);
}

static void executeFree(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  Site site{&warp, &instruction, lanes};
  if (!meetPeer(warp, site))
    return;
  TensorMemory &memory = TensorMemory::of(warp.cta);
  unsigned first = warp.registers[instruction.uses[0]][0];
  unsigned count = warp.registers[instruction.uses[1]][0];
  auto isSame = [&](const TensorMemory::Allocation &each) {
    return each.first == first && each.count == count;
  };
  if (llvm::none_of(memory.allocations, isSame)) {
    const TensorMemory::Allocation *former = findHolder(memory.freed, first);
    return (void)fail(
        site, FindingKind::InvalidOperand,
        formatv("no allocation of tensor memory has {0} at address {1:x}",
                plural(count, "column"), first),
        "deallocate once, with the address and count of 'tcgen05.alloc'",
        former ? former->site : memory.latest.site,
        former ? "they were deallocated here" : "the latest allocation");
  }
  // Either warp may be the one that frees the columns of the whole pair.
  for (unsigned other = 0; other < memory.groupSize; ++other)
    warp.cluster.notify(&Observer::accessedTensor, warp, instruction,
                        TensorAccess{TensorAccess::Free,
                                     lanes,
                                     0,
                                     &warp.cluster.ctas[warp.cta.rank ^ other],
                                     {TensorBlock::allBands, first, count}});
  llvm::erase_if(memory.allocations, isSame);
  llvm::erase_if(memory.freed, isSame);
  memory.freed.push_back({first, count, site});
  leavePeer(warp);
}

static void executeRelinquish(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  Site site{&warp, &instruction, lanes};
  if (!meetPeer(warp, site))
    return;
  TensorMemory::of(warp.cta).relinquished = site;
  leavePeer(warp);
}

static void decodeManagement(Decoder &decoder, Execute execute) {
  takeAligned(decoder);
  Details details{takeCtaGroup(decoder)};
  if (execute != executeRelinquish) {
    decoder.takeType({Type::B32});
    if (execute == executeAllocate)
      details.result = Address::decode(decoder, 0, decoder.takeSpace());
    else
      decoder.use(0, Type::B32);
    decoder.use(1, Type::U32);
  }
  decoder.endControlUses();
  decoder.emit(execute, details);
}

static void executeFence(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  warp.cluster.notify(&Observer::fenced, warp, lanes, instruction.get<Fence>(),
                      Ordering());
}

static void decodeTcgen05(Decoder &decoder) {
  decoder.requireFamily({10, 11}, "sm_100a or sm_100f");
  if (decoder.take("alloc"))
    return decodeManagement(decoder, executeAllocate);
  if (decoder.take("dealloc"))
    return decodeManagement(decoder, executeFree);
  if (decoder.take("relinquish_alloc_permit"))
    return decodeManagement(decoder, executeRelinquish);
  if (std::optional<unsigned> isStore = decoder.takeOneOf({"ld", "st"}))
    return decodeTensorTransfer(decoder, *isStore);
  if (std::optional<unsigned> isStore =
          decoder.takeOneOf({"wait::ld", "wait::st"}))
    return decodeTensorWait(decoder, *isStore);
  if (decoder.take("mma"))
    return decodeTensorMma(decoder);
  if (decoder.take("cp"))
    return decodeTensorCopy(decoder);
  if (decoder.take("commit"))
    return decodeTensorCommit(decoder);
  if (decoder.take("fence::before_thread_sync"))
    return decoder.emit(executeFence, Fence::TensorBefore);
  if (decoder.take("fence::after_thread_sync"))
    return decoder.emit(executeFence, Fence::TensorAfter);
  decoder.notModelled();
}

void emulator::addTensorMemoryInstructions(InstructionSet &set) {
  set["tcgen05"] = decodeTcgen05;
}
