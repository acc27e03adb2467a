//===- Atomics.cpp - Atomics and fences -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Instructions/LoadStore.h"
#include "Instructions/Mbarrier.h"
#include "Machine/Report.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

Reduction::Operation Reduction::takeOperation(Decoder &decoder) {
  decoder.take("noftz");
  std::optional<unsigned> index = decoder.takeOneOf(
      {"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"});
  if (!index)
    decoder.malformed("'" + decoder.statement.name + "' lacks an operation");
  return Operation(index.value_or(0));
}

/// Global memory hands on a NaN as it is. In shared memory the sum is an `add`.
static uint64_t addDoubles(uint64_t old, uint64_t operand, bool isGlobal) {
  for (uint64_t bits : {isGlobal ? operand : old, isGlobal ? old : operand})
    if (std::isnan(llvm::bit_cast<double>(bits)))
      return isGlobal ? bits : bits | uint64_t(1) << 51;
  double sum = llvm::bit_cast<double>(old) + llvm::bit_cast<double>(operand);
  return std::isnan(sum) ? uint64_t(0xFFF8) << 48
                         : llvm::bit_cast<uint64_t>(sum);
}

static uint64_t combineFloats(const Reduction &reduction, Type type,
                              uint64_t old, uint64_t operand, bool isGlobal) {
  Reduction::Operation operation = reduction.operation;
  if (type == Type::F64 && operation == Reduction::Add)
    return addDoubles(old, operand, isGlobal);
  if (type == Type::F32 && operation == Reduction::Add) {
    bool flushes = isGlobal && !reduction.keepsSubnormals;
    float a = toFloat(old), b = toFloat(operand);
    return toBits(canonicalize(
        flushes ? flushSubnormal(flushSubnormal(a) + flushSubnormal(b))
                : a + b));
  }
  double a = decodeNumber(type, old), b = decodeNumber(type, operand);
  return encodeNumber(type,
                      operation == Reduction::Min   ? minimumNumber(a, b)
                      : operation == Reduction::Max ? maximumNumber(a, b)
                                                    : a + b,
                      Rounding::Nearest);
}

static uint64_t combineIntegers(Reduction::Operation operation, Type type,
                                uint64_t old, uint64_t operand) {
  uint64_t sign = isSigned(type) ? uint64_t(1) << (getBits(type) - 1) : 0;
  bool isBelow = (operand ^ sign) < (old ^ sign);
  switch (operation) {
  case Reduction::Add:
    return old + operand;
  case Reduction::Min:
    return isBelow ? operand : old;
  case Reduction::Max:
    return isBelow ? old : operand;
  case Reduction::Inc:
    return old >= operand ? 0 : old + 1;
  case Reduction::Dec:
    return old == 0 || old > operand ? operand : old - 1;
  case Reduction::And:
    return old & operand;
  case Reduction::Or:
    return old | operand;
  default:
    return old ^ operand;
  }
}

void Reduction::apply(const Site &site, Place to, Place operands,
                      size_t size) const {
  if (operation >= Exchange)
    return copyBytes(site, to, operands, size);
  Type element = getElementType(type);
  unsigned width = std::min(getBytes(element), 8u);
  bool isGlobal = to.region->space == Space::Global;
  bool isChecking = site.warp->definedness != nullptr;
  Scratch scratch;
  for (size_t offset = 0; offset < size; offset += width) {
    Place target{to.region, to.offset + offset};
    Place source{operands.region, operands.offset + offset};
    uint64_t old = 0, operand = 0;
    std::memcpy(&old, target.getData(), width);
    std::memcpy(&operand, source.getData(), width);
    uint64_t result =
        isFloat(element) ? combineFloats(*this, element, old, operand, isGlobal)
                         : combineIntegers(operation, element, old, operand);
    uint8_t worst = Defined;
    if (isChecking)
      for (Place place : {target, source}) {
        copyBytes(site, scratch.getPlace(), place, width);
        worst = std::max(worst,
                         *std::max_element(scratch.tags, scratch.tags + width));
      }
    std::memcpy(scratch.data, &result, width);
    std::memset(scratch.tags, worst, width);
    copyBytes(site, target, scratch.getPlace(), width);
  }
}

namespace {
struct Atomic {
  Address address;
  Ordering ordering;
  Packing packing;
  Reduction reduction;
  /// Of `st.async` and `red.async`.
  Address barrier;
};
} // namespace

static void executeAtomic(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  const auto &atomic = instruction.get<Atomic>();
  const Packing &packing = atomic.packing;
  bool returns = !instruction.defs.empty();
  Access access{returns ? AccessKind::Atomic : AccessKind::Reduce,
                atomic.ordering,
                {},
                packing.size,
                lanes};
  if (!resolve(warp, instruction, atomic.address, access))
    return;
  auto lock = lockAtomicity(warp.cluster.launch,
                            atomic.address.space == Space::Generic ||
                                atomic.address.space == Space::Global);
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  if (instruction.skipsData)
    return;
  size_t numSlots = packing.size / packing.bytesPerSlot;
  Scratch old, operand;
  bool changed = false;
  llvm::hash_code seen(0);
  for (unsigned lane : LanesOf{lanes}) {
    Site site{&warp, &instruction, laneBit(lane)};
    Place place = access.places[lane];
    copyBytes(site, old.getPlace(), place, packing.size);
    bool applies = true;
    if (atomic.reduction.operation == Reduction::CompareAndSwap) {
      packing.store(warp, instruction, lane,
                    instruction.uses.slice(2, numSlots), operand.getPlace());
      applies = std::memcmp(old.data, operand.data, packing.size) == 0;
    }
    packing.store(warp, instruction, lane, instruction.uses.take_back(numSlots),
                  operand.getPlace());
    if (applies)
      atomic.reduction.apply(site, place, operand.getPlace(), packing.size);
    changed |= std::memcmp(old.data, place.getData(), packing.size) != 0;
    if (!returns)
      continue;
    packing.load(warp, instruction, lane, instruction.defs, old.getPlace());
    seen = llvm::hash_combine(seen, place.getAddress(),
                              warp.registers[instruction.defs[0]][lane]);
  }
  if (changed && returns &&
      access.places[*LanesOf{lanes}].region->space == Space::Global)
    warp.cluster.hasClaimed = true;
  if (changed)
    warp.cluster.noteEvent();
  else if (returns)
    warp.poll(lanes, access.places[*LanesOf{lanes}], seen);
}

/// The bytes land at once, and count on the barrier as a copy's do.
static void executeAsyncStore(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  const auto &atomic = instruction.get<Atomic>();
  const Packing &packing = atomic.packing;
  bool reduces = atomic.reduction.operation != Reduction::Exchange;
  for (unsigned lane : LanesOf{lanes}) {
    Site site{&warp, &instruction, laneBit(lane)};
    Place place = resolveShared(warp, instruction, lane, atomic.address,
                                packing.size, packing.size, true);
    Mbarrier *barrier =
        place.region ? findMbarrier(warp, site, atomic.barrier, true) : nullptr;
    if (!barrier)
      return;
    Access access{
        reduces ? AccessKind::Reduce : AccessKind::Write,
        {reduces ? Semantics::Relaxed : Semantics::Weak, Scope::Cluster},
        {Completion::Phase, 0, barrier},
        packing.size,
        site.lanes};
    access.places[lane] = place;
    auto value = std::make_shared<Scratch>();
    packing.store(warp, instruction, lane, instruction.uses.drop_front(4),
                  value->getPlace());
    if (!deliver(warp, site, *barrier, packing.size, [=, &atomic] {
          atomic.reduction.apply(site, place, value->getPlace(),
                                 atomic.packing.size);
        }))
      return;
    warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  }
}

void emulator::decodeAsyncStore(Decoder &decoder) {
  decoder.take("async");
  if (!decoder.take("mbarrier::complete_tx::bytes"))
    return decoder.notModelled("it has no mbarrier");
  takeOrdering(decoder, {});
  Space space = decoder.takeSpace();
  Reduction::Operation operation = decoder.getMnemonic() == "st"
                                       ? Reduction::Exchange
                                       : Reduction::takeOperation(decoder);
  unsigned length = takeVectorLength(decoder);
  Type type = decoder.takeType({Type::B32, Type::B64, Type::U32, Type::U64,
                                Type::S32, Type::S64, Type::F32, Type::F64});
  Atomic atomic{Address::decode(decoder, 0, space),
                {},
                {type, length},
                {operation, type},
                Address::decode(decoder, 2, space)};
  if (atomic.packing.size > Scratch::capacity)
    return decoder.notModelled();
  decoder.endControlUses();
  for (const Operand &value : decoder.elements(decoder.operand(1), length))
    decoder.use(value, type);
  decoder.emit(executeAsyncStore, atomic);
}

/// Whether `atom` has such a form.
static bool isAtomicForm(Reduction reduction, unsigned length, Space space) {
  auto [operation, type, keepsSubnormals] = reduction;
  Type element = getElementType(type);
  bool isHalf = element == Type::F16 || element == Type::BF16;
  if (length > 1)
    return (space == Space::Global || space == Space::Generic) &&
           getBytes(type) * length <= 16 &&
           (isHalf ? operation <= Reduction::Max
                   : type == Type::F32 && operation == Reduction::Add);
  if (isFloat(element))
    return operation == Reduction::Add;
  switch (operation) {
  case Reduction::Add:
    return llvm::is_contained({Type::U32, Type::S32, Type::U64}, type);
  case Reduction::Min:
  case Reduction::Max:
    return llvm::is_contained({Type::U32, Type::S32, Type::U64, Type::S64},
                              type);
  case Reduction::Inc:
  case Reduction::Dec:
    return type == Type::U32;
  case Reduction::And:
  case Reduction::Or:
  case Reduction::Xor:
    return type == Type::B32 || type == Type::B64;
  case Reduction::Exchange:
    return llvm::is_contained({Type::B32, Type::B64, Type::B128}, type);
  case Reduction::CompareAndSwap:
    return llvm::is_contained({Type::B16, Type::B32, Type::B64, Type::B128},
                              type);
  }
  llvm_unreachable("unknown operation");
}

static void decodeAtomic(Decoder &decoder) {
  bool returns = decoder.getMnemonic() == "atom";
  if (!returns && decoder.has("async"))
    return decodeAsyncStore(decoder);
  Ordering ordering = takeOrdering(decoder, {Semantics::Relaxed, Scope::Gpu});
  Space space = decoder.takeSpace();
  bool hasPolicy = takeCacheHints(decoder);
  Reduction::Operation operation = Reduction::takeOperation(decoder);
  unsigned length = takeVectorLength(decoder);
  Type type = decoder.takeType();
  if (!isAtomicForm({operation, type}, length, space))
    return decoder.malformed(
        "'" + decoder.statement.name +
        "' has an operation that this type and state space lack");
  if (!returns && (ordering.acquires() || operation >= Reduction::Exchange))
    return decoder.malformed(
        "'" + decoder.statement.name +
        "' reads nothing, so it cannot acquire or exchange; use 'atom'");
  if (space == Space::Generic || space == Space::Global)
    decoder.linker.program.communicates = true;

  unsigned next = 0;
  if (returns)
    for (const Operand &old : decoder.elements(decoder.operand(next++), length))
      decoder.def(old, type);
  Address address = Address::decode(decoder, next++, space);
  decoder.endControlUses();
  for (unsigned left = 1 + (operation == Reduction::CompareAndSwap); left--;)
    for (const Operand &value :
         decoder.elements(decoder.operand(next++), length))
      decoder.use(value, type);
  if (hasPolicy)
    decoder.operand(next);
  decoder.next.flow = Flow::Own;
  decoder.emit(executeAtomic,
               Atomic{address, ordering, {type, length}, {operation, type}});
}

//===----------------------------------------------------------------------===//
// Fences
//===----------------------------------------------------------------------===//

namespace {
struct FenceDetails {
  Fence fence;
  Ordering ordering;
};
} // namespace

/// Memory is sequentially consistent here, so a fence matters only to checks.
static void emitFence(Decoder &decoder, Fence fence, Ordering ordering) {
  decoder.emit(
      [](Warp &warp, const Instruction &instruction, LaneMask lanes) {
        const auto &details = instruction.get<FenceDetails>();
        warp.cluster.notify(&Observer::fenced, warp, lanes, details.fence,
                            details.ordering);
      },
      FenceDetails{fence, ordering});
}

static void decodeProxyFence(Decoder &decoder) {
  if (decoder.take("alias"))
    return;
  Ordering ordering = takeOrdering(decoder, {});
  if (decoder.take("tensormap::generic")) {
    if (ordering.acquires())
      decoder.operand(1);
    return emitFence(decoder,
                     ordering.acquires() ? Fence::TensorMapAcquire
                                         : Fence::TensorMapRelease,
                     ordering);
  }
  decoder.requireTarget(90);
  if (decoder.take("async::generic") && decoder.takePrefixed("sync_restrict")) {
    emitFence(decoder, Fence::ProxyShared, ordering);
    return emitFence(decoder, Fence::Thread, ordering);
  }
  if (!decoder.take("async"))
    return decoder.notModelled();
  Space space = decoder.takeSpace();
  if (space != Space::Global)
    emitFence(decoder, Fence::ProxyShared, ordering);
  if (space == Space::Global || space == Space::Generic)
    emitFence(decoder, Fence::ProxyGlobal, ordering);
}

static void decodeFence(Decoder &decoder) {
  if (decoder.take("proxy"))
    return decodeProxyFence(decoder);
  bool isSequential =
      decoder.takeOneOf({"sc", "gl"}) || decoder.getMnemonic() == "membar";
  decoder.takePrefixed("sync_restrict");
  Fence fence =
      decoder.take("mbarrier_init") ? Fence::BarrierInit : Fence::Thread;
  Ordering ordering = takeOrdering(decoder, {Semantics::AcqRel, Scope::Gpu});
  emitFence(decoder, fence, ordering);
  if (isSequential && ordering.scope == Scope::Gpu)
    emitFence(decoder, Fence::Sequential, ordering);
}

void emulator::addAtomicInstructions(InstructionSet &set) {
  set["atom"] = set["red"] = decodeAtomic;
  set["fence"] = set["membar"] = decodeFence;
}
