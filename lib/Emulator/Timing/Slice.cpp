//===- Slice.cpp - The part of a kernel that steers it --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Slice.h"
#include "Machine/Warp.h"
#include "Timing/Landmarks.h"

#include <set>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;
using llvm::StringRef;

namespace {
/// How much of an instruction a slice needs. Each includes the one before.
enum class Need : uint8_t {
  Nothing,
  /// Its guard and its control operands, such as addresses.
  Control,
  Everything,
};

/// A conditional branch, with the instructions that it may go round.
struct Bypass {
  uint32_t branch;
  std::vector<uint32_t> skipped;
};
} // namespace

static StringRef getMnemonic(const Instruction &instruction) {
  return instruction.statement->name.split('.').first;
}

/// Whether it has no effect but its results.
static bool isPure(const Instruction &instruction) {
  return instruction.compute ||
         llvm::is_contained({"shfl", "vote", "match", "redux", "movmatrix"},
                            getMnemonic(instruction));
}

/// Whether it only orders other instructions of its own warp.
static bool isOrdering(const Instruction &instruction, SassKind kind) {
  StringRef name = instruction.statement->name;
  return kind == SassKind::Fence || name.starts_with("tcgen05.wait") ||
         name.starts_with("tcgen05.fence") || name.starts_with("bar.warp");
}

static bool isFloatAtomic(StringRef name) {
  return name.contains(".f16") || name.contains(".bf16") ||
         name.contains(".f32") || name.contains(".f64");
}

/// What is needed of an instruction whose results nothing needs.
static Need getLeastNeed(const Instruction &instruction, SassKind kind,
                         bool isTraced) {
  StringRef name = instruction.statement->name;
  if (isPure(instruction))
    return Need::Nothing;
  bool isStrong = name.contains(".volatile") || name.contains(".relaxed") ||
                  name.contains(".acquire") || name.contains(".release");
  bool isShared = name.contains(".shared") || name.contains("matrix");
  switch (kind) {
  case SassKind::Load:
    return isStrong                ? Need::Everything
           : isShared && !isTraced ? Need::Nothing
                                   : Need::Control;
  case SassKind::Store:
    // A generic address may be of local memory, which no one watches.
    return !isStrong && (isShared ||
                         (name.starts_with("st.") && name.contains(".global")))
               ? Need::Control
               : Need::Everything;
  case SassKind::Atomic:
    return isFloatAtomic(name) ? Need::Control : Need::Everything;
  case SassKind::TensorLoad:
  case SassKind::TensorStore:
    return isTraced ? Need::Control : Need::Nothing;
  case SassKind::Copy:
  case SassKind::BulkCopy:
  case SassKind::AsyncStore:
  case SassKind::Wgmma:
  case SassKind::TensorMma:
    return Need::Control;
  default:
    if (name.starts_with("ld.param"))
      return Need::Nothing;
    return name.starts_with("mma.") || name.starts_with("wmma.mma")
               ? Need::Control
               : Need::Everything;
  }
}

/// `ldmatrix` and `stmatrix` do not count their address among them, since some
/// of its lanes may be undefined.
static llvm::ArrayRef<Slot> getControlUses(const Instruction &instruction,
                                           SassKind kind) {
  constexpr unsigned addressSlots = 2;
  bool isAccess = kind == SassKind::Load || kind == SassKind::Store;
  return instruction.uses.take_front(std::max<unsigned>(
      instruction.numControlUses, isAccess ? addressSlots : 0));
}

static void doNothing(Warp &, const Instruction &, LaneMask) {}

static void skipAhead(Warp &warp, const Instruction &instruction,
                      LaneMask lanes) {
  warp.jump(lanes, instruction.mode.variant);
}

class Slice::Builder {
public:
  /// `landmarks` is null for outlines.
  Builder(const Program &whole, const llvm::BitVector &writers,
          const llvm::BitVector *landmarks);

  llvm::BitVector findCounted() const;
  Slice build(llvm::BitVector isCounted) const;

private:
  bool steers(uint32_t pc) const {
    return needs[pc] != Need::Nothing && !getBranchTarget(code[pc]) &&
           !isOrdering(code[pc], kinds[pc]);
  }
  std::optional<Bypass> findBypass(uint32_t branch) const;
  /// Returns whether anything more is needed than was.
  bool propagate();
  Instruction reduce(uint32_t pc) const;
  void addBlock(Slice &slice, uint32_t first, uint32_t end) const;

  const Program &whole;
  llvm::ArrayRef<Instruction> code;
  const llvm::BitVector *landmarks;
  std::vector<SassKind> kinds;
  std::vector<Need> needs;
  llvm::BitVector neededSlots;
  /// Those that are not known to be needed.
  std::vector<Bypass> bypasses;
};

Slice::Builder::Builder(const Program &whole, const llvm::BitVector &writers,
                        const llvm::BitVector *landmarks)
    : whole(whole), code(whole.code), landmarks(landmarks),
      neededSlots(whole.getNumSlots()) {
  for (auto [pc, instruction] : llvm::enumerate(code)) {
    kinds.push_back(getSassKind(*instruction.statement));
    needs.push_back(writers[pc]
                        ? Need::Everything
                        : getLeastNeed(instruction, kinds[pc], landmarks));
  }
  for (auto [pc, instruction] : llvm::enumerate(code))
    if (!landmarks && instruction.guard && getBranchTarget(instruction))
      if (std::optional<Bypass> bypass = findBypass(pc)) {
        needs[pc] = Need::Nothing;
        bypasses.push_back(std::move(*bypass));
      }
  while (propagate()) {
  }
}

/// Follows both arms, the one of the lower rank first, until they join.
std::optional<Bypass> Slice::Builder::findBypass(uint32_t branch) const {
  Bypass bypass{branch};
  std::set<std::pair<uint32_t, uint32_t>> arms;
  for (uint32_t pc = branch;;) {
    const Instruction &instruction = code[pc];
    std::optional<uint32_t> target = getBranchTarget(instruction);
    llvm::SmallVector<uint32_t, 2> successors;
    if (target)
      successors.push_back(*target);
    if (!target || instruction.guard)
      successors.push_back(pc + 1);
    for (uint32_t next : successors) {
      if (next >= code.size() || code[next].rank <= instruction.rank)
        return std::nullopt;
      arms.emplace(code[next].rank, next);
    }
    if (arms.size() == 1)
      return bypass;
    pc = arms.extract(arms.begin()).value().second;
    if (steers(pc))
      return std::nullopt;
    bypass.skipped.push_back(pc);
  }
}

bool Slice::Builder::propagate() {
  std::vector<Need> before = needs;
  size_t slotsBefore = neededSlots.count();
  bool readsTensorMemory = false;
  for (auto [need, kind] : llvm::zip(needs, kinds))
    readsTensorMemory |=
        kind == SassKind::TensorLoad && need == Need::Everything;
  for (size_t pc = code.size(); pc--;) {
    const Instruction &instruction = code[pc];
    bool writesTensorMemory =
        kinds[pc] == SassKind::TensorMma || kinds[pc] == SassKind::TensorStore;
    if ((readsTensorMemory && writesTensorMemory) ||
        llvm::any_of(instruction.defs,
                     [&](Slot slot) { return neededSlots[slot]; }))
      needs[pc] = Need::Everything;
    if (needs[pc] == Need::Nothing)
      continue;
    neededSlots.set(instruction.guard);
    for (Slot slot : needs[pc] == Need::Everything
                         ? instruction.uses
                         : getControlUses(instruction, kinds[pc]))
      neededSlots.set(slot);
  }
  llvm::erase_if(bypasses, [&](const Bypass &bypass) {
    if (llvm::none_of(bypass.skipped, [&](uint32_t pc) { return steers(pc); }))
      return false;
    needs[bypass.branch] = Need::Everything;
    return true;
  });
  return needs != before || neededSlots.count() != slotsBefore;
}

llvm::BitVector Slice::Builder::findCounted() const {
  llvm::BitVector isCounted(code.size());
  for (auto [pc, instruction] : llvm::enumerate(code))
    isCounted[pc] = !instruction.isContinuation;
  for (const Bypass &bypass : bypasses)
    for (uint32_t pc : bypass.skipped)
      isCounted.reset(pc);
  return isCounted;
}

Instruction Slice::Builder::reduce(uint32_t pc) const {
  Instruction instruction = code[pc];
  if (needs[pc] == Need::Everything || getBranchTarget(instruction))
    return instruction;
  instruction.skipsData = true;
  if (needs[pc] == Need::Nothing || kinds[pc] == SassKind::TensorLoad ||
      kinds[pc] == SassKind::TensorStore) {
    instruction.compute = nullptr;
    instruction.execute = doNothing;
    instruction.meeting = Meeting::None;
  }
  return instruction;
}

/// Branches keep their targets, so a block keeps its place. What is left of it
/// moves to its end, and its start jumps there.
void Slice::Builder::addBlock(Slice &slice, uint32_t first,
                              uint32_t end) const {
  auto place = [&](uint32_t at, Instruction instruction) {
    instruction.rank = code[at].rank;
    slice.program->code[at] = instruction;
  };
  uint32_t start = end;
  for (uint32_t pc = end; pc-- > first;) {
    if (needs[pc] != Need::Nothing || (landmarks && landmarks->test(pc)) ||
        pc + 1 == end) {
      place(--start, reduce(pc));
      slice.origins[start].pc = pc;
    }
    slice.origins[start].work += slice.isCounted[pc];
  }
  Instruction jump{.execute = skipAhead,
                   .mode = {.variant = start},
                   .block = first,
                   .statement = code[first].statement};
  for (uint32_t at = first; at < start; ++at)
    place(at, jump);
}

Slice Slice::Builder::build(llvm::BitVector isCounted) const {
  Slice slice;
  slice.program = std::make_unique<Program>(whole);
  slice.origins.resize(code.size());
  slice.kinds = kinds;
  slice.isCounted = std::move(isCounted);
  for (uint32_t first = 0, end = 1; first < code.size(); ++end)
    if (end == code.size() || code[end].block != code[first].block)
      addBlock(slice, std::exchange(first, end), end);
  return slice;
}

Slice Slice::forOutlines(const Program &whole, const llvm::BitVector &writers) {
  Builder builder(whole, writers, nullptr);
  return builder.build(builder.findCounted());
}

Slice Slice::forTraces(const Program &whole, const llvm::BitVector &writers,
                       const llvm::BitVector &landmarks,
                       const Slice &outlines) {
  return Builder(whole, writers, &landmarks).build(outlines.isCounted);
}
