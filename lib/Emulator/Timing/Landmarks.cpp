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

/// Whether a SASS instruction is the one that does a PTX instruction's work. A
/// fence that always runs needs no telling apart.
static bool standsFor(const SassInstruction &instruction, SassKind kind) {
  return instruction.kind == kind &&
         (kind != SassKind::Fence || instruction.isPredicated);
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
  auto getRank = [](const auto &entry) {
    return std::pair(entry.second.size(), entry.first.size());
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
  for (auto [index, instruction] : llvm::enumerate(code)) {
    const Statement *statement = tags.getStatement(instruction.tag);
    if (!statement)
      continue;
    if (instruction.kind == SassKind::Compute ||
        instruction.kind == SassKind::Shuffle)
      spreads[instruction.tag].push_back(llvm::upper_bound(leaders, index) -
                                         leaders.begin());
    else if (instruction.kind == getSassKind(*statement))
      survives.set(instruction.tag);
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
    if (isAnchor(kind) ||
        (kind != SassKind::Fence && survives[tags.getTag(statement)]))
      isMarked.set(instruction.block);
    else if (isSimpleArithmetic(statement))
      arithmeticByBlock[instruction.block].push_back(pc);
  }
  for (const auto &[block, candidates] : arithmeticByBlock)
    if (!isMarked[block])
      if (auto pc = chooseArithmetic(program, candidates, tags, spreads))
        chosen.set(*pc);
  return chosen;
}

//===----------------------------------------------------------------------===//
// Pairing
//===----------------------------------------------------------------------===//

/// ptxas often computes what turns out not to be needed, but seldom leaves out
/// what the PTX did. So the PTX's landmarks weigh twice as much.
static Penalty getSassPenalty(SassKind kind) {
  constexpr Penalty ofArithmetic = 1, ofAccess = 2;
  if (kind == SassKind::Fence)
    return 0;
  return kind == SassKind::Compute ? ofArithmetic : ofAccess;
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
  auto isOwn = [&](const SassInstruction &instruction) {
    SassKind kind = getKindOfTag(instruction.tag);
    return tags.getStatement(instruction.tag) &&
           (standsFor(instruction, kind) ||
            (kind == SassKind::Compute &&
             instruction.kind == SassKind::Shuffle));
  };
  llvm::BitVector survives(tags.size());
  for (const SassInstruction &instruction : code)
    if (isOwn(instruction))
      survives.set(instruction.tag);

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
  for (const SassInstruction &instruction : code) {
    Landmark &landmark = landmarks.sass.emplace_back();
    bool isRecognized = isOwn(instruction) && isChosen[instruction.tag];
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
