//===- Copies.cpp - cp.async and its groups -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::Twine;

namespace {
struct Copy {
  Address to, from;
  unsigned size;
  /// The last use is a predicate that says to read nothing, not a size.
  bool mayIgnore;
};
} // namespace

static void executeCopy(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const auto &copy = instruction.get<Copy>();
  Cluster &cluster = warp.cluster;
  Completion completion{Completion::CopyGroup, warp.copies.getOpenSerial()};
  Access write{AccessKind::Write, {}, completion, copy.size, lanes};
  if (!resolve(warp, instruction, copy.to, write))
    return;
  Access read{AccessKind::Read, {}, completion};
  std::array<uint8_t, warpSize> sizes = {};
  Slot last = instruction.uses.back();
  forEachAlike(warp, last, lanes, [&](LaneMask group, unsigned first) {
    uint32_t value = warp.registers[last][first];
    read.size = !copy.mayIgnore ? value : value ? 0 : copy.size;
    read.lanes = group;
    if (read.size > copy.size)
      return cluster.stop(
          makeFinding(FindingKind::InvalidOperand, {&warp, &instruction, group},
                      "the source size " + Twine(read.size) +
                          " is above the copy's size of " + Twine(copy.size)));
    if (!read.size)
      return;
    for (unsigned lane : LanesOf{group}) {
      sizes[lane] = read.size;
      read.places[lane] = resolve(warp, instruction, lane, Space::Global,
                                  copy.from.get(warp, instruction, lane),
                                  read.size, copy.size, false);
    }
    if (!cluster.isStopped())
      cluster.notify(&Observer::accessed, warp, instruction, read);
  });
  if (cluster.isStopped())
    return;
  cluster.notify(&Observer::accessed, warp, instruction, write);
  if (instruction.skipsData)
    return;

  warp.copies.add(lanes, [&warp, &instruction, &copy, sizes, to = write.places,
                          from = read.places](LaneMask due) {
    for (unsigned lane : LanesOf{due}) {
      fillBytes(to[lane], 0, copy.size);
      if (sizes[lane])
        copyBytes({&warp, &instruction, laneBit(lane)}, to[lane], from[lane],
                  sizes[lane]);
    }
  });
  checkBacklog({&warp, &instruction, lanes}, warp.copies.size());
}

namespace {
struct GroupWait {
  Completion::Kind kind;
  unsigned pending;
};
} // namespace

static void executeCommit(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  (instruction.get<bool>() ? warp.bulkCopies : warp.copies).commit(lanes);
}

static void executeWait(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const auto &wait = instruction.get<GroupWait>();
  CopyQueue &queue =
      wait.kind == Completion::CopyGroup ? warp.copies : warp.bulkCopies;
  queue.wait(lanes, wait.pending, [&](LaneMask due, uint32_t serial) {
    warp.cluster.notify(&Observer::awaitedCopies, warp, due,
                        Completion{wait.kind, serial});
  });
}

static void decodeCopy(Decoder &decoder) {
  if (!decoder.take("async"))
    return decoder.notModelled();
  bool isBulk = decoder.take("bulk");
  if (decoder.take("commit_group"))
    return decoder.emit(executeCommit, isBulk);
  if (decoder.take("wait_group")) {
    Completion::Kind kind = !isBulk                ? Completion::CopyGroup
                            : decoder.take("read") ? Completion::BulkGroupRead
                                                   : Completion::BulkGroup;
    return decoder.emit(
        executeWait,
        GroupWait{kind, unsigned(decoder.immediate(decoder.operand(0)))});
  }
  if (isBulk)
    return decodeBulkCopy(decoder);
  if (decoder.take("wait_all")) {
    decoder.emit(executeCommit, false);
    return decoder.emit(executeWait, GroupWait{Completion::CopyGroup, 0});
  }
  if (decoder.take("mbarrier"))
    return decodeCopyArrive(decoder);

  bool hasPolicy = takeCacheHints(decoder);
  if (decoder.takeSpace() != Space::Shared ||
      decoder.takeSpace() != Space::Global)
    return decoder.malformed("'cp.async' copies from .global to .shared");
  Copy copy{Address::decode(decoder, 0, Space::Shared),
            Address::decode(decoder, 1, Space::Global),
            unsigned(decoder.immediate(decoder.operand(2))), false};
  if (!llvm::is_contained({4u, 8u, 16u}, copy.size))
    decoder.malformed("the size " + Twine(copy.size) + " is not 4, 8 or 16");
  unsigned next = 3;
  if (decoder.getNumOperands() > next + hasPolicy) {
    copy.mayIgnore =
        decoder.getRegisterType(decoder.operand(next)) == Type::Pred;
    decoder.use(next++, copy.mayIgnore ? Type::Pred : Type::U32);
  } else {
    decoder.useConstant(copy.size);
  }
  if (hasPolicy)
    decoder.operand(next);
  decoder.endControlUses();
  decoder.emit(executeCopy, copy);
}

void emulator::addCopyInstructions(InstructionSet &set) {
  set["cp"] = decodeCopy;
}
