//===- Landmarks.cpp - What the PTX and the SASS have in common -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Landmarks.h"
#include "Timing/FlowGraph.h"

#include "llvm/ADT/SmallSet.h"
#include "llvm/ADT/StringSwitch.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;
using llvm::StringRef;

SassKind timing::getSassKind(const Statement &statement) {
  using enum SassKind;
  StringRef name = statement.name, mnemonic = name.split('.').first;
  for (StringRef qualifier : {".param", ".local", ".const", ".prefetch",
                              ".commit_group", ".wait_group", ".wait_all"})
    if (name.contains(qualifier))
      return Compute;
  if (mnemonic == "bar" || mnemonic == "barrier") {
    if (name.contains(".cluster"))
      return name.contains(".arrive") ? ClusterArrive : ClusterWait;
    return name.contains(".warp") ? Compute : Barrier;
  }
  if (mnemonic == "mbarrier") {
    if (name.contains("_wait"))
      return MbarrierWait;
    return name.contains(".arrive") || name.contains("_tx") ? MbarrierArrive
                                                            : Compute;
  }
  if (mnemonic == "cp")
    return name.contains(".bulk")       ? BulkCopy
           : name.contains(".mbarrier") ? MbarrierArrive
                                        : Copy;
  if (mnemonic == "st" || mnemonic == "red")
    if (name.contains(".async") || name.contains(".bulk"))
      return name.contains(".async") ? AsyncStore : Compute;
  return llvm::StringSwitch<SassKind>(name)
      .StartsWith("ld.", Load)
      .StartsWith("ldu.", Load)
      .StartsWith("ldmatrix.", Load)
      .StartsWith("wmma.load.", Load)
      .StartsWith("st.", Store)
      .StartsWith("stmatrix.", Store)
      .StartsWith("wmma.store.", Store)
      .StartsWith("atom.", Atomic)
      .StartsWith("red.", Atomic)
      .StartsWith("wgmma.mma_async", Wgmma)
      .StartsWith("tcgen05.mma", TensorMma)
      .StartsWith("tcgen05.cp", TensorMma)
      .StartsWith("tcgen05.commit", TensorCommit)
      .StartsWith("tcgen05.ld", TensorLoad)
      .StartsWith("tcgen05.st", TensorStore)
      .StartsWith("clusterlaunchcontrol.try_cancel", CancelCluster)
      .StartsWith("fence.", Fence)
      .StartsWith("membar.", Fence)
      .Default(Compute);
}

std::optional<uint32_t>
timing::getBranchTarget(const Instruction &instruction) {
  if (instruction.statement->name.split('.').first != "bra" ||
      !instruction.details)
    return std::nullopt;
  return instruction.get<uint32_t>();
}

bool timing::isAnchor(SassKind kind) {
  using enum SassKind;
  return llvm::is_contained({BulkCopy, Wgmma, TensorMma, TensorCommit,
                             MbarrierArrive, MbarrierWait, AsyncStore, Barrier,
                             ClusterArrive, ClusterWait, CancelCluster},
                            kind);
}

/// Whether ptxas usually makes one instruction of it, so that the number with
/// its tag in a block says how often the block was unrolled.
static bool isSimpleArithmetic(const Statement &statement) {
  StringRef name = statement.name;
  if (name.contains("64") && !name.contains(".f64"))
    return false;
  return llvm::is_contained({"add", "sub", "mul", "mad", "fma", "min", "max",
                             "and", "or", "xor", "shl", "shr", "lop3", "prmt",
                             "setp", "selp", "cvt", "shfl", "mma"},
                            name.split('.').first);
}

/// The SASS instructions that do the work of the PTX one whose tag they have.
/// Others only came by that tag, being next to one, or prepare its operands.
static llvm::BitVector findCounterparts(const Tags &tags,
                                        llvm::ArrayRef<SassInstruction> code) {
  auto isArithmetic = [](const SassInstruction &instruction) {
    return instruction.kind == SassKind::Compute ||
           instruction.kind == SassKind::Shuffle;
  };
  // Arithmetic is known by the commonest mnemonic with its tag.
  std::map<std::pair<uint32_t, StringRef>, unsigned> counts;
  std::vector<std::pair<unsigned, StringRef>> commonest(tags.size());
  for (const SassInstruction &instruction : code)
    if (isArithmetic(instruction) && tags.getStatement(instruction.tag)) {
      StringRef mnemonic = instruction.getMnemonic();
      commonest[instruction.tag] =
          std::max(commonest[instruction.tag],
                   {++counts[{instruction.tag, mnemonic}], mnemonic});
    }

  llvm::BitVector counterparts(code.size());
  for (auto [index, instruction] : llvm::enumerate(code)) {
    const Statement *statement = tags.getStatement(instruction.tag);
    if (!statement)
      continue;
    SassKind kind = getSassKind(*statement);
    if (kind == SassKind::Compute)
      counterparts[index] =
          instruction.getMnemonic() == commonest[instruction.tag].second;
    // A fence that always runs needs no telling apart.
    else if (kind != SassKind::Fence || instruction.isPredicated)
      counterparts[index] = instruction.kind == kind;
  }
  return counterparts;
}

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

namespace {
/// The SASS block of each instruction that has a given tag.
using Spread = std::vector<uint32_t>;
} // namespace

/// Whether the block of an instruction ends in a branch back.
static bool closesLoop(const Program &program, uint32_t pc) {
  llvm::ArrayRef<Instruction> code = program.code;
  while (pc + 1 < code.size() && code[pc + 1].block == code[pc].block)
    ++pc;
  std::optional<uint32_t> target = getBranchTarget(code[pc]);
  return target && code[*target].rank <= code[pc].rank;
}

/// The instruction of a block that ptxas placed as it did most of the others,
/// and so did not hoist or fold.
static std::optional<uint32_t>
chooseArithmetic(const Program &program, llvm::ArrayRef<uint32_t> candidates,
                 const Tags &tags, llvm::ArrayRef<Spread> spreads) {
  std::map<Spread, llvm::SmallVector<uint32_t>> alike;
  for (uint32_t pc : candidates)
    if (const Spread &spread =
            spreads[tags.getTag(*program.code[pc].statement)];
        !spread.empty())
      alike[spread].push_back(pc);
  if (alike.empty())
    return std::nullopt;
  // An unrolled loop has one copy of its counter, and many of its work.
  auto getRank = [](const auto &entry) {
    const auto &[spread, instructions] = entry;
    size_t copies = 0;
    for (uint32_t block : spread)
      copies = std::max<size_t>(copies, llvm::count(spread, block));
    return std::tuple(instructions.size() * copies, copies, spread.size());
  };
  llvm::ArrayRef<uint32_t> most =
      llvm::max_element(alike, [&](const auto &a, const auto &b) {
        return getRank(a) < getRank(b);
      })->second;
  // One alone may be misplaced, which only a loop's count is worth risking.
  if (most.size() == 1 && !closesLoop(program, most.back()))
    return std::nullopt;
  return most.back();
}

llvm::BitVector timing::chooseLandmarks(const Program &program,
                                        const Tags &tags,
                                        llvm::ArrayRef<SassInstruction> code) {
  std::vector<Spread> spreads(tags.size());
  llvm::BitVector survives(tags.size());
  std::vector<uint32_t> leaders = findLeaders(code);
  llvm::BitVector hasLandmark(leaders.size());
  llvm::BitVector counterparts = findCounterparts(tags, code);
  for (unsigned index : counterparts.set_bits()) {
    const SassInstruction &instruction = code[index];
    SassKind kind = getSassKind(*tags.getStatement(instruction.tag));
    uint32_t block = llvm::upper_bound(leaders, index) - leaders.begin() - 1;
    if (kind == SassKind::Compute) {
      spreads[instruction.tag].push_back(block);
    } else if (kind != SassKind::Fence) {
      survives.set(instruction.tag);
      if (!instruction.isPredicated)
        hasLandmark.set(block);
    }
  }

  llvm::BitVector chosen(program.code.size()), isMarked(program.code.size());
  std::map<uint32_t, llvm::SmallVector<uint32_t>> arithmeticByBlock;
  for (auto [pc, instruction] : llvm::enumerate(program.code)) {
    const Statement &statement = *instruction.statement;
    SassKind kind = getSassKind(statement);
    if (instruction.isContinuation)
      continue;
    chosen[pc] = kind != SassKind::Compute;
    if (instruction.guard)
      continue;
    if (isAnchor(kind) || survives[tags.getTag(statement)])
      isMarked.set(instruction.block);
    else if (isSimpleArithmetic(statement))
      arithmeticByBlock[instruction.block].push_back(pc);
  }
  for (const auto &[block, candidates] : arithmeticByBlock) {
    std::optional<uint32_t> pc =
        chooseArithmetic(program, candidates, tags, spreads);
    // ptxas may have merged the block into others that have landmarks.
    if (pc && !isMarked[block] &&
        !llvm::all_of(spreads[tags.getTag(*program.code[*pc].statement)],
                      [&](uint32_t holder) { return hasLandmark[holder]; }))
      chosen.set(*pc);
  }
  return chosen;
}

//===----------------------------------------------------------------------===//
// Pairing
//===----------------------------------------------------------------------===//

/// ptxas often computes what turns out not to be needed, but seldom leaves out
/// what the PTX did. So the PTX's landmarks weigh twice as much.
static Penalty getSassPenalty(SassKind kind) {
  // It moves loads between blocks, even past stores, but leaves stores alone.
  constexpr Penalty ofArithmetic = 1, ofLoad = 2, ofStore = 6;
  switch (kind) {
  case SassKind::Fence:
    return 0;
  case SassKind::Compute:
    return ofArithmetic;
  case SassKind::Store:
  case SassKind::Atomic:
  case SassKind::Copy:
  case SassKind::TensorStore:
    return ofStore;
  default:
    return ofLoad;
  }
}

static Penalty getPtxPenalty(SassKind kind) {
  return isAnchor(kind) ? forbidden : 2 * getSassPenalty(kind);
}

/// An empty group of wgmmas is committed by one that has no accumulator.
static bool isEmptyWgmma(const SassInstruction &instruction) {
  return instruction.kind == SassKind::Wgmma &&
         StringRef(instruction.operands).starts_with("RZ");
}

Landmarks timing::pairLandmarks(const Program &program, const Tags &tags,
                                llvm::ArrayRef<SassInstruction> code,
                                const llvm::BitVector &chosen,
                                const llvm::BitVector &ran, bool hasOneWarp) {
  auto getKindOfTag = [&](uint32_t tag) {
    const Statement *statement = tags.getStatement(tag);
    return statement ? getSassKind(*statement) : SassKind::Compute;
  };
  llvm::BitVector counterparts = findCounterparts(tags, code),
                  survives(tags.size());
  for (unsigned index : counterparts.set_bits())
    survives.set(code[index].tag);

  // wgmmas lose their tags, and two like anchors may be merged into one. Then
  // all of the kind share a symbol, and only their order tells them apart.
  llvm::SmallSet<SassKind, 4> pooled;
  pooled.insert(SassKind::Wgmma);
  auto isDropped = [&](uint32_t tag) {
    SassKind kind = getKindOfTag(tag);
    return !survives[tag] &&
           (!isAnchor(kind) || (kind == SassKind::Barrier && hasOneWarp));
  };
  for (unsigned pc : ran.set_bits()) {
    uint32_t tag = tags.getTag(*program.code[pc].statement);
    if (!survives[tag] && !isDropped(tag))
      pooled.insert(getKindOfTag(tag));
  }
  auto getSymbol = [&](SassKind kind, uint32_t tag) {
    return pooled.contains(kind) ? tags.size() + Symbol(kind) : tag;
  };

  Landmarks landmarks;
  landmarks.ptx.resize(program.code.size());
  for (unsigned pc : ran.set_bits()) {
    uint32_t tag = tags.getTag(*program.code[pc].statement);
    SassKind kind = getKindOfTag(tag);
    if (!isDropped(tag))
      landmarks.ptx[pc] = {getSymbol(kind, tag), getPtxPenalty(kind),
                           isAnchor(kind)};
  }

  llvm::BitVector isChosen(tags.size());
  for (unsigned pc : chosen.set_bits())
    isChosen.set(tags.getTag(*program.code[pc].statement));
  for (auto [index, instruction] : llvm::enumerate(code)) {
    Landmark &landmark = landmarks.sass.emplace_back();
    bool isRecognized = counterparts[index] && isChosen[instruction.tag];
    if (isEmptyWgmma(instruction) ||
        !(isRecognized || pooled.contains(instruction.kind)))
      continue;
    SassKind kind = instruction.kind == SassKind::Shuffle ? SassKind::Compute
                                                          : instruction.kind;
    // A try that fails is not recorded, and ptxas has anchors of its own.
    bool isCertain = isAnchor(kind) && kind != SassKind::MbarrierWait &&
                     (isRecognized || kind == SassKind::Wgmma);
    landmark = {getSymbol(kind, instruction.tag),
                instruction.isPredicated ? 0
                : isCertain              ? forbidden
                                         : getSassPenalty(kind),
                isAnchor(kind)};
  }
  return landmarks;
}
