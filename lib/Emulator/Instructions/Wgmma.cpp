//===- Wgmma.cpp - Warpgroup MMA ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A wgmma runs when the first warp waits for it, for all four warps at once and
// on what its operands hold then. A run of them into one accumulator is a
// single product, with their K dimensions joined.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Instructions/SharedMatrix.h"
#include "Machine/HostMath.h"
#include "Machine/Report.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static constexpr unsigned tileRows = 64, rowsPerWarp = 16, warpsPerGroup = 4;

namespace {
/// The uses are the descriptor of B, scale-d, and A's descriptor or registers.
struct Wgmma {
  Type accumulator, a, b;
  unsigned n, k;
  bool aInRegisters, negates, transposesA, transposesB, saturates;
};
} // namespace

static SharedMatrix getMatrix(Warp &warp, uint64_t descriptor, Type type,
                              bool isTransposed) {
  unsigned mode = descriptor >> 62;
  return {warp.cta.shared, descriptor, mode ? 256u >> mode : chunkBytes, type,
          isTransposed};
}

/// The number of pending wgmmas, from the first on, that make one product.
static unsigned getRunLength(const std::deque<PendingMma> &mmas,
                             unsigned available) {
  // Up to this depth, floats hold the sums of 8-bit integer products exactly.
  constexpr unsigned maxDepth = 256;
  const Instruction &first = *mmas.front().first.instruction;
  const auto &details = first.get<Wgmma>();
  unsigned length = 1;
  for (; length < available && details.accumulator != Type::F16; ++length) {
    const Instruction &next = *mmas[length].first.instruction;
    const auto &other = next.get<Wgmma>();
    if (!mmas[length].accumulates || next.defs != first.defs ||
        other.accumulator != details.accumulator || other.a != details.a ||
        other.b != details.b || other.saturates || details.saturates ||
        other.negates != details.negates || (length + 1) * details.k > maxDepth)
      break;
  }
  return length;
}

static int getMinExponent(Type type) {
  return llvm::APFloat::semanticsMinExponent(getSemantics(type));
}

static void multiplyRun(Warp &warp, Warpgroup &group, unsigned length) {
  llvm::ArrayRef<Warp *> warps =
      llvm::ArrayRef(warp.cta.warps).slice(warp.index / 4 * 4, warpsPerGroup);
  const Instruction &first = *group.mmas.front().first.instruction;
  const auto &details = first.get<Wgmma>();
  thread_local Multiplicand a, b;
  thread_local std::vector<float> product(tileRows * 256);
  a.reset(tileRows, length * details.k);
  b.reset(details.n, length * details.k);
  for (unsigned index = 0; index < length; ++index) {
    const PendingMma &mma = group.mmas[index];
    const Instruction &instruction = *mma.first.instruction;
    const auto &each = instruction.get<Wgmma>();
    unsigned k = index * details.k;
    getMatrix(warp, mma.bDescriptor, each.b, each.transposesB)
        .load(warp, mma.first, k, b);
    if (!each.aInRegisters)
      getMatrix(warp, mma.aDescriptor, each.a, each.transposesA)
          .load(warp, mma.first, k, a);
    for (unsigned part = 0; each.aInRegisters && part < warpsPerGroup; ++part)
      a.setA(part * rowsPerWarp, k, each.a, *warps[part],
             instruction.uses.take_back(4));
  }
  if (warp.cluster.isStopped())
    return;
  if (details.negates)
    for (float &value :
         llvm::MutableArrayRef(a.values).take_front(tileRows * a.depth))
      value = -value;
  llvm::ArrayRef<Slot> old =
      group.mmas.front().accumulates ? first.defs : llvm::ArrayRef<Slot>();
  auto getRows = [&](unsigned part) {
    return &product[size_t(part) * rowsPerWarp * details.n];
  };
  bool hasShortSums = details.a == Type::E4M3 || details.a == Type::E5M2;
  if (hasShortSums) {
    if (old.empty())
      std::fill_n(product.begin(), tileRows * details.n, 0);
    for (unsigned part = 0; part < warpsPerGroup; ++part)
      readAccumulator(*warps[part], details.accumulator, old, getRows(part));
    getHostMath().addShortSums(
        product.data(), a.values.data(), b.values.data(), tileRows, details.n,
        a.depth, getMinExponent(details.a), getMinExponent(details.b),
        details.accumulator == Type::F16);
  } else {
    multiply(product.data(), a, 0, tileRows, b);
  }
  for (unsigned part = 0; part < warpsPerGroup; ++part)
    accumulate(*warps[part], details.accumulator, first.defs, old,
               {getRows(part),
                llvm::ArrayRef(a.tags).slice(part * rowsPerWarp, rowsPerWarp),
                b.tags, details.saturates, hasShortSums});
}

static void notifySize(Warp &warp, const Wgmma &details) {
  unsigned sharedRows = details.n + (details.aInRegisters ? 0 : tileRows);
  warp.cluster.notify(
      &Observer::sizedMma, warp,
      MmaSize{.sharedBytes = sharedRows * details.k * getBytes(details.a),
              .m = tileRows,
              .n = details.n,
              .k = details.k,
              .bits = getBits(details.a),
              .isAInShared = !details.aInRegisters});
  warp.cluster.notify(&Observer::multiplied, warp,
                      2 * rowsPerWarp * details.n * details.k,
                      getBits(details.a));
}

static void executeIssue(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  Cluster &cluster = warp.cluster;
  const auto &details = instruction.get<Wgmma>();
  Site site{&warp, &instruction, lanes};
  auto diverge = [&](const llvm::Twine &message, const Site &other = {}) {
    Finding finding =
        makeFinding(FindingKind::Divergence, site, message,
                    "run each wgmma in all 128 threads of a warpgroup, with "
                    "the same descriptors");
    addNote(finding, other, "the other warp's wgmma");
    cluster.stop(std::move(finding));
  };
  if (lanes != allLanes ||
      (warp.index / 4 + 1) * warpsPerGroup > warp.cta.warps.size())
    return diverge("'wgmma.mma_async' needs a whole warpgroup of 128 threads");
  notifySize(warp, details);
  if (instruction.skipsData)
    return;
  if (warp.getAlike(instruction.uses.take_front(instruction.numControlUses),
                    lanes) != lanes)
    return diverge("the lanes of a warp give a wgmma different descriptors");

  PendingMma issued{
      site,
      details.aInRegisters ? 0 : warp.read64(instruction.uses.take_back(2), 0),
      warp.read64(instruction.uses, 0),
      warp.getTrueLanes(instruction.uses[2]) != 0, 0};
  Warpgroup &group = warp.cta.warpgroups[warp.index / 4];
  size_t index = warp.mmasIssued++ - group.mmasDone;
  if (index == group.mmas.size())
    group.mmas.push_back(issued);
  PendingMma &mma = group.mmas[index];
  if (mma.first.instruction != &instruction)
    return diverge("the warps of a warpgroup run different wgmmas", mma.first);
  if (mma.aDescriptor != issued.aDescriptor ||
      mma.bDescriptor != issued.bDescriptor ||
      mma.accumulates != issued.accumulates)
    return diverge("the warps of a warpgroup give a wgmma different "
                   "descriptors, or different values of scale-d",
                   mma.first);
  ++mma.numWarps;
  cluster.work += details.n / 4;
  checkBacklog(site, group.mmas.size());
  if (!cluster.isObserved())
    return;

  cluster.notify(
      &Observer::issuedMma, warp, instruction,
      MmaIssue{warp.mmasIssued,
               instruction.uses.drop_front(instruction.numControlUses),
               details.n << 8 | details.k});
  Completion completion{Completion::MmaGroup, warp.mmasIssued};
  if (!details.aInRegisters)
    getMatrix(warp, issued.aDescriptor, details.a, details.transposesA)
        .notifyRead(warp, site, completion, warp.index % 4 * rowsPerWarp,
                    rowsPerWarp, false);
  getMatrix(warp, issued.bDescriptor, details.b, details.transposesB)
      .notifyRead(warp, site, completion, 0, details.n, true);
}

/// Runs the wgmmas up to a serial number, or blocks until all warps issue them.
static bool perform(Warp &warp, LaneMask lanes, uint32_t serial) {
  Warpgroup &group = warp.cta.warpgroups[warp.index / 4];
  if (serial > group.mmasDone &&
      group.mmas[serial - group.mmasDone - 1].numWarps < warpsPerGroup) {
    warp.block(lanes, {Wait::Warpgroup, serial});
    return false;
  }
  while (group.mmasDone < serial) {
    unsigned length = getRunLength(group.mmas, serial - group.mmasDone);
    multiplyRun(warp, group, length);
    group.mmas.erase(group.mmas.begin(), group.mmas.begin() + length);
    group.mmasDone += length;
  }
  return true;
}

static void executeWait(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  uint64_t pending = instruction.get<uint64_t>();
  if (warp.mmaGroups.size() <= pending)
    return;
  uint32_t serial = warp.mmaGroups.rbegin()[pending];
  if (!perform(warp, lanes, serial))
    return;
  warp.mmaGroups.erase(warp.mmaGroups.begin(), warp.mmaGroups.end() - pending);
  warp.cluster.notify(&Observer::awaitedMmas, warp, serial);
}

static void decodeMultiply(Decoder &decoder) {
  MmaShape shape = takeShape(decoder);
  Wgmma details{takeAccumulatorType(decoder), takeMultiplicandType(decoder),
                takeMultiplicandType(decoder), shape.n, shape.k};
  details.saturates =
      details.accumulator == Type::S32 && decoder.take("satfinite");
  if (decoder.has("sp"))
    return decoder.notModelled("it is sparse");
  if (shape.m != tileRows || !shape.n || shape.n % 8 || shape.n > 256 ||
      shape.k != 2 * chunkBytes / getBytes(details.a) ||
      getBytes(details.a) != getBytes(details.b))
    return decoder.malformed("'" + decoder.statement.name +
                             "' has no such shape for its types");
  for (const Operand &d :
       decoder.elements(decoder.operand(0),
                        shape.n / (details.accumulator == Type::F16 ? 4 : 2)))
    decoder.def(d, Type::B32);
  decoder.use(2, Type::B64);
  decoder.use(3, Type::Pred);
  details.aInRegisters = decoder.operand(1).kind == Operand::Vector;
  if (!details.aInRegisters)
    decoder.use(1, Type::B64);
  decoder.endControlUses();
  if (details.aInRegisters)
    for (const Operand &a : decoder.elements(decoder.operand(1), 4))
      decoder.use(a, Type::B32);

  unsigned next = 4;
  auto takeFlag = [&](int64_t off, int64_t on) {
    int64_t value = decoder.immediate(decoder.operand(next++));
    if (value != off && value != on)
      decoder.malformed(formatv("operand {0} is {1}, but must be {2} or {3}",
                                next, value, off, on));
    return value == on;
  };
  if (details.accumulator != Type::S32) {
    details.negates = takeFlag(1, -1);
    details.negates ^= takeFlag(1, -1);
  }
  if (getBits(details.a) == 16) {
    details.transposesA = !details.aInRegisters && takeFlag(0, 1);
    details.transposesB = takeFlag(0, 1);
  }
  decoder.next.flow = Flow::Own;
  decoder.emit(executeIssue, details);
  // Debug code keeps accumulators in memory, so ptxas serializes its wgmmas.
  // Their reads of shared memory are still judged to last until the wait.
  if (decoder.linker.context.module.isDebug)
    decoder.emit([](Warp &warp, const Instruction &, LaneMask lanes) {
      perform(warp, lanes, warp.mmasIssued);
    });
}

static void decodeWgmma(Decoder &decoder) {
  llvm::StringRef target = decoder.linker.context.module.target;
  if (target != "sm_90a")
    decoder.malformed("wgmma needs .target sm_90a, but the module has " +
                      target);
  decoder.take("sync");
  decoder.take("aligned");
  decoder.next.meeting = Meeting::Aligned;
  if (decoder.take("mma_async"))
    return decodeMultiply(decoder);
  if (decoder.take("wait_group"))
    return decoder.emit(executeWait,
                        uint64_t(decoder.immediate(decoder.operand(0))));
  if (decoder.take("commit_group"))
    return decoder.emit(
        [](Warp &warp, const Instruction &self, LaneMask lanes) {
          warp.mmaGroups.push_back(warp.mmasIssued);
          checkBacklog({&warp, &self, lanes}, warp.mmaGroups.size());
        });
  if (!decoder.take("fence"))
    return decoder.notModelled();
  decoder.emit([](Warp &warp, const Instruction &, LaneMask lanes) {
    warp.cluster.notify(&Observer::fenced, warp, lanes, Fence::Mma, Ordering());
  });
}

void emulator::addWgmmaInstructions(InstructionSet &set) {
  set["wgmma"] = decodeWgmma;
}
