//===- TensorMma.cpp - Decodes and issues tcgen05.mma ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/TensorMma.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

//===----------------------------------------------------------------------===//
// The instruction descriptor
//===----------------------------------------------------------------------===//

static std::optional<Type> getOperandType(const TensorMma &mma, unsigned code) {
  using enum Type;
  using Codes = std::array<std::optional<Type>, 8>;
  static constexpr Codes ofF16 = {F16, BF16}, ofI8 = {U8, S8};
  static constexpr Codes ofTF32 = {std::nullopt, std::nullopt, TF32};
  static constexpr Codes ofDense = {std::nullopt, E2M1};
  static constexpr Codes ofF8F6F4 = {E4M3, E5M2, std::nullopt,
                                     E2M3, E3M2, E2M1};
  switch (mma.form.kind) {
  case TensorMmaForm::F16:
    return ofF16[code];
  case TensorMmaForm::TF32:
    return ofTF32[code];
  case TensorMmaForm::I8:
    return ofI8[code];
  default:
    return mma.isDense() ? ofDense[code] : ofF8F6F4[code];
  }
}

TensorMma::TensorMma(const TensorOperation &operation)
    : form(operation.site.instruction->get<TensorMmaForm>()),
      firstLane(getLane(operation.target)) {
  uint32_t bits = operation.descriptor;
  m = (bits >> 24 & 31) * 16;
  n = (bits >> 17 & 63) * 8;
  a = getOperandType(*this, bits >> 7 & 7);
  b = getOperandType(*this, bits >> 10 & 7);
  if (unsigned code = bits >> 4 & 3; form.kind == TensorMmaForm::I8)
    d = code == 2 ? std::optional(Type::S32) : std::nullopt;
  else if (code == 1 || isScaled())
    d = Type::F32;
  else if (!code && a != Type::BF16 && a != Type::TF32)
    d = Type::F16;
  scaleType = bits >> 23 & 1 ? Type::UE8M0 : Type::UE4M3;
  saturates = bits >> 3 & 1;
  negates = (bits >> 13 ^ bits >> 14) & 1;
  transposesA = bits >> 15 & 1;
  transposesB = bits >> 16 & 1;
}

/// Asks for K = 96, in the descriptor of a dense 4-bit MMA.
static constexpr uint32_t deepBit = 1u << 31;

static uint32_t getReservedBits(const TensorMma &mma) {
  constexpr uint32_t selectorBits = 3, sparseBit = 1 << 2, saturateBit = 1 << 3;
  constexpr uint32_t negateBits = 3 << 13, unusedBit = 1 << 6;
  constexpr uint32_t scaleBits = 1 << 23 | 1 << 29;
  if (mma.isScaled())
    return selectorBits | sparseBit | saturateBit | unusedBit | deepBit;
  return sparseBit | unusedBit | scaleBits |
         (mma.form.kind == TensorMmaForm::I8 ? negateBits : saturateBit);
}

static bool checkShape(const Site &site, const TensorMma &mma) {
  const TensorMmaForm &form = mma.form;
  unsigned groupSize = form.groupSize, rows = mma.getRowsPerCta();
  if (form.isWeightStationary)
    return (llvm::is_contained({32u, 64u, 128u}, mma.m) &&
            llvm::is_contained({64u, 128u, 256u}, mma.n)) ||
           refuseOperand(
               site,
               formatv("there is no weight-stationary MMA of shape {0}x{1}",
                       mma.m, mma.n),
               "take M = 32, 64 or 128, and N = 64, 128 or 256");
  bool isCoarse =
      form.kind == TensorMmaForm::I8 && (groupSize == 2 || mma.n > 32);
  unsigned step = (isCoarse ? 16 : 8) * groupSize;
  if (mma.isScaled() && groupSize == 1 && rows != 128)
    return refuseOperand(site,
                         formatv("there is no block-scaled MMA of {0} rows for "
                                 ".cta_group::1",
                                 mma.m),
                         "take M = 128");
  if ((rows == 64 || rows == 128) && mma.n && mma.n <= 256 && mma.n % step == 0)
    return true;
  return refuseOperand(
      site,
      formatv("there is no MMA of shape {0}x{1} for .cta_group::{2}", mma.m,
              mma.n, groupSize),
      formatv("take M = {0} or {1}, and N a multiple of {2} up to 256",
              64 * groupSize, 128 * groupSize, step));
}

static bool checkScales(const TensorOperation &operation,
                        const TensorMma &mma) {
  const Site &site = operation.site;
  const BlockScaling &scaling = mma.form.scaling;
  if (!scaling.allowsType(mma.scaleType))
    return refuseOperand(site, "scales of ue4m3 need blocks of 16 elements",
                         "set bit 23 of the instruction descriptor for ue8m0, "
                         "or use .kind::mxf4nvf4 with .block16");
  for (auto [operand, address] : llvm::enumerate(operation.scales)) {
    const char *name = operand ? "B" : "A";
    if (unsigned id = getScaleId(operation, operand);
        !scaling.allowsFirstByte(id))
      return refuseOperand(
          site, formatv("the id of {0}'s scales is {1}", name, id),
          formatv("take a multiple of {0}, the number of scales that a row has",
                  scaling.count));
    if (getLane(address))
      return refuseOperand(
          site,
          formatv("{0}'s scales start at lane {1} of tensor memory", name,
                  getLane(address)),
          "start them at lane 0: they fill all 128 lanes");
  }
  return true;
}

static bool checkMma(const TensorOperation &operation, const TensorMma &mma) {
  const Site &site = operation.site;
  const TensorMmaForm &form = mma.form;
  uint32_t bits = operation.descriptor;
  if (mma.isDense() && bits & deepBit &&
      site.warp->cluster.program.module->target == "sm_103a")
    return refuseAsNotModelled(site, "K = 96");
  if (bits & getReservedBits(mma) || !mma.a || !mma.b || !mma.d ||
      (form.kind == TensorMmaForm::F16 && mma.a != mma.b))
    return refuseOperand(
        site, formatv("the instruction descriptor {0:x} has types or "
                      "reserved bits that '{1}' does not allow",
                      bits, site.instruction->statement->name));
  if (!checkShape(site, mma))
    return false;
  if (mma.firstLane && (!mma.usesHalfOfLanes() || mma.firstLane != 16))
    return refuseOperand(
        site,
        formatv("the accumulator starts at lane {0} of tensor memory",
                mma.firstLane),
        "start it at lane 0, or at lane 16 with M = 64 and without .ws");
  if (form.aInTensorMemory && getLane(operation.a) != mma.firstLane)
    return refuseOperand(site,
                         formatv("A starts at lane {0} of tensor memory, but "
                                 "the accumulator at lane {1}",
                                 getLane(operation.a), mma.firstLane));
  if (form.aInTensorMemory && mma.transposesA)
    return refuseOperand(site,
                         "A is in tensor memory, so it cannot be transposed");
  if (!checkMatrixDescriptor(site, operation.b) ||
      (!form.aInTensorMemory && !checkMatrixDescriptor(site, operation.a)))
    return false;
  if (form.kind == TensorMmaForm::TF32 && (mma.transposesA || mma.transposesB))
    return refuseOperand(site,
                         "a transposed tf32 operand needs the 128-byte swizzle "
                         "with 32-byte atoms");
  if ((mma.transposesA && getBits(*mma.a) < 8) ||
      (mma.transposesB && getBits(*mma.b) < 8))
    return refuseOperand(site, "an operand of 4 or 6 bits cannot be transposed",
                         "make it contiguous along K");
  if (mma.transposesB && mma.getColumnsPerCta() * getBytes(*mma.b) % chunkBytes)
    return refuseOperand(
        site, formatv("a transposed 8-bit B needs N to be a multiple of "
                      "{0}, but it is {1}",
                      16 * form.groupSize, mma.n));
  return !mma.isScaled() || checkScales(operation, mma);
}

//===----------------------------------------------------------------------===//
// Issuing
//===----------------------------------------------------------------------===//

static void notifySize(Warp &warp, const TensorMma &mma) {
  bool isAInShared = !mma.form.aInTensorMemory;
  unsigned sharedRows =
      mma.getColumnsPerCta() + (isAInShared ? mma.getRowsPerCta() : 0);
  unsigned bits = mma.getFormatOfA().getStoredBits();
  warp.cluster.notify(&Observer::sizedMma, warp,
                      MmaSize{.sharedBytes = sharedRows * TensorMma::depthBytes,
                              .numCtas = mma.form.groupSize,
                              .m = mma.m,
                              .n = mma.n,
                              .k = mma.getDepth(),
                              .bits = bits,
                              .isAInShared = isAInShared});
  // With M = 64, half of the tensor core idles, as if operands were wider.
  warp.cluster.notify(&Observer::multiplied, warp,
                      uint64_t(2) * mma.m * mma.n * mma.getDepth(),
                      bits * (mma.usesHalfOfLanes() ? 2 : 1));
}

static bool readOperands(TensorOperation &operation, unsigned lane) {
  const Warp &warp = *operation.warp;
  const Instruction &instruction = *operation.site.instruction;
  const auto &form = instruction.get<TensorMmaForm>();
  operation.target = form.target.get(warp, instruction, lane);
  operation.a = form.aInTensorMemory
                    ? form.aAddress.get(warp, instruction, lane)
                    : warp.read64(instruction.uses.drop_front(form.aUse), lane);
  llvm::ArrayRef<Slot> uses = instruction.uses.drop_front(form.bUse);
  operation.b = warp.read64(uses, lane);
  operation.descriptor = warp.registers[uses[2]][lane];
  operation.accumulates = warp.registers[uses[3]][lane];
  uses = uses.drop_front(4);
  if (form.kind == TensorMmaForm::BlockScaled) {
    // CUTLASS leaves the scales' id in the top bits of their address.
    constexpr uint32_t addressBits = ~0u >> 2;
    for (auto [to, from] : llvm::zip(operation.scales, form.scaleAddresses))
      to = from.get(warp, instruction, lane) & addressBits;
  } else if (form.isWeightStationary) {
    constexpr uint64_t maskOrShiftBits = uint64_t(1) << 39 | uint64_t(63) << 56;
    if (!uses.empty() && warp.read64(uses, lane) & maskOrShiftBits)
      return refuseAsNotModelled(operation.site,
                                 "columns of B that are masked or shifted");
  } else {
    for (auto [mask, slot] : llvm::zip(operation.disabledLanes, uses))
      mask = warp.registers[slot][lane];
  }
  return true;
}

static bool accessTensorMemory(const TensorOperation &operation,
                               const TensorMma &mma, Cta &cta) {
  auto access = [&](TensorAccess::Kind kind, uint32_t address,
                    unsigned numColumns) {
    return TensorMemory::of(cta).access(
        *operation.warp, operation.site, kind, operation.serial,
        {mma.getBands(), getColumn(address), numColumns});
  };
  auto accessScales = [&](unsigned operand, unsigned rows) {
    return access(TensorAccess::Scale, operation.scales[operand],
                  llvm::divideCeil(rows, TensorMma::partitionLanes));
  };
  return access(TensorAccess::Accumulate, operation.target,
                mma.getNumColumns()) &&
         (!mma.form.aInTensorMemory ||
          access(TensorAccess::Multiply, operation.a,
                 TensorMma::depthBytes / 4)) &&
         (!mma.isScaled() || (accessScales(0, mma.getRowsPerCta()) &&
                              accessScales(1, mma.getNumColumns())));
}

static bool issueMma(TensorOperation &operation, unsigned lane) {
  Warp &warp = *operation.warp;
  const Site &site = operation.site;
  if (!readOperands(operation, lane))
    return false;
  TensorMma mma(operation);
  if (!checkMma(operation, mma))
    return false;
  notifySize(warp, mma);
  if (site.instruction->skipsData)
    return true;

  Completion completion{Completion::TensorCore, operation.serial};
  for (unsigned member = 0; member < mma.form.groupSize; ++member) {
    Cta &cta = getMember(warp, mma.form.groupSize, member);
    if (!accessTensorMemory(operation, mma, cta))
      return false;
    if (!warp.cluster.isObserved())
      continue;
    if (!mma.form.aInTensorMemory)
      mma.getSharedA(cta, operation)
          .notifyRead(warp, site, completion, 0, mma.getRowsPerCta());
    mma.getSharedB(cta, operation)
        .notifyRead(warp, site, completion, 0, mma.getColumnsPerCta());
  }
  warp.cluster.work += mma.m * mma.n / 64;
  return true;
}

static void executeMma(Warp &warp, const Instruction &instruction,
                       LaneMask lanes) {
  issueEach(warp, instruction, lanes,
            instruction.get<TensorMmaForm>().groupSize, issueMma);
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

/// Decodes the operands after the instruction descriptor, for a kind that has
/// no scales.
static void decodeOptions(Decoder &decoder, TensorMmaForm &form) {
  bool hasMask =
      !form.isWeightStationary && decoder.operand(4).kind == Operand::Vector;
  decoder.use(4 + hasMask, Type::Pred);
  if (hasMask)
    for (const Operand &mask :
         decoder.elements(decoder.operand(4), 4 * form.groupSize))
      decoder.use(mask, Type::B32);
  bool hasMore = decoder.getNumOperands() > 5u + hasMask;
  if (hasMore && form.isWeightStationary) {
    decoder.use(5, Type::B64);
  } else if (hasMore && form.kind <= TensorMmaForm::TF32) {
    int64_t scale = decoder.immediate(decoder.operand(5 + hasMask));
    if (scale < 0 || scale > 15)
      return decoder.malformed(
          formatv("scale-input-d is {0}, but must be from 0 to 15", scale));
    form.inputShift = scale;
  }
}

void emulator::decodeTensorMma(Decoder &decoder) {
  std::optional<BlockScaling> scaling = BlockScaling::take(decoder);
  std::optional<unsigned> kind =
      scaling ? std::optional<unsigned>(TensorMmaForm::BlockScaled)
              : decoder.takeOneOf(
                    {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8"});
  if (!kind)
    return decoder.notModelled("its kind");
  if (decoder.has("sp"))
    return decoder.notModelled("it is sparse");
  // A collector is only a cache, which the hardware need not use.
  decoder.takePrefixed("collector::");
  bool isWeightStationary = decoder.take("ws");
  TensorMmaForm form{TensorMmaForm::Kind(*kind), takeCtaGroup(decoder),
                     TensorAddress::decode(decoder, 0)};
  form.isWeightStationary = isWeightStationary;
  if (isWeightStationary && form.groupSize != 1)
    return decoder.malformed("'tcgen05.mma.ws' needs .cta_group::1");
  if (isWeightStationary && scaling)
    return decoder.malformed("'tcgen05.mma.ws' takes no scales");
  llvm::StringRef target = decoder.linker.context.module.target;
  if (form.kind == TensorMmaForm::I8 &&
      !llvm::is_contained({"sm_100a", "sm_101a", "sm_110a"}, target))
    return decoder.malformed(
        ".kind::i8 needs a .target such as sm_100a, but the module has " +
        target);
  form.aInTensorMemory = decoder.operand(1).kind == Operand::Address;
  form.aUse = decoder.getNumUses();
  if (form.aInTensorMemory)
    form.aAddress = TensorAddress::decode(decoder, 1);
  else
    decoder.use(1, Type::B64);
  form.bUse = decoder.getNumUses();
  decoder.use(2, Type::B64);
  decoder.use(3, Type::B32);
  if (scaling) {
    form.scaling = *scaling;
    decoder.use(6, Type::Pred);
    form.scaleAddresses = {TensorAddress::decode(decoder, 4),
                           TensorAddress::decode(decoder, 5)};
  } else {
    decodeOptions(decoder, form);
  }
  decoder.endControlUses();
  decoder.emit(executeMma, form);
}
