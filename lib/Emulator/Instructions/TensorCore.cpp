//===- TensorCore.cpp - tcgen05.mma, cp and commit ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// MMAs and copies run, in the order of their issue, when a phase that a later
// commit arrives in is seen to complete. A run of MMAs into one accumulator is
// a single product, with their K dimensions joined. A commit ends a run, so
// that rounding does not depend on when its phase is seen.
//
// In a pair, each CTA has half of the rows of A and of D, and half of B's
// columns. The rows of D lie in the lanes as follows.
//
//   128 rows a CTA    row m in lane m
//   64 rows, alone    in the first or the last 16 lanes of each warp's 32
//   64 rows, paired   row m in lane m for the even CTA's half of B, and in lane
//                     64 + m for the other half; A is there twice
//
// A weight-stationary MMA of 64 or 32 rows likewise folds the two or four parts
// of its B into the lanes.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Instructions/Mbarrier.h"
#include "Instructions/SharedMatrix.h"
#include "Machine/HostMath.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

/// An MMA's rows of A and B are this long.
static constexpr unsigned depthBytes = 32;

namespace {
enum class Kind { F16, TF32, F8F6F4, I8, Copy };
enum class CopyShape { L128x256, L128x128, Pairs0213, Pairs0123, Fourfold };

struct Details {
  Kind kind;
  unsigned groupSize;
  TensorAddress target, aAddress;
  bool aInTensorMemory = false;
  bool isWeightStationary = false;
  /// The index among the uses of A's descriptor, and of B's. That of the
  /// instruction follows B's, then enable-input-d, then any disabled lanes or
  /// the mask of zero columns.
  unsigned aUse = 0, bUse = 0;
  /// The accumulator is first divided by two to this power.
  unsigned scale = 0;
  CopyShape copyShape = CopyShape::L128x256;
};

/// What an instruction descriptor says.
struct Mma {
  explicit Mma(const TensorOperation &operation);

  unsigned getRowsPerCta() const { return m / details.groupSize; }
  unsigned getColumnsPerCta() const { return n / details.groupSize; }
  /// The parts of B's columns that are multiplied apart.
  unsigned getNumParts() const {
    return details.isWeightStationary ? tensorLanes / m : details.groupSize;
  }
  unsigned getColumnsPerPart() const { return n / getNumParts(); }
  /// The parts share the columns of D, and each has lanes of its own.
  bool isFolded() const {
    return details.isWeightStationary || (details.groupSize == 2 && m == 128);
  }
  bool usesHalfOfLanes() const { return m == 64 && !isFolded(); }
  /// The lane of a row of A or D, for one part of B.
  unsigned getLaneOfRow(unsigned row, unsigned part) const {
    return usesHalfOfLanes() ? firstLane + row % 16 + row / 16 * 32
                             : row + (isFolded() ? getRowsPerCta() * part : 0);
  }
  uint8_t getBands() const {
    return !usesHalfOfLanes() ? TensorBlock::allBands : firstLane ? 0xAA : 0x55;
  }

  const Details &details;
  unsigned m, n, firstLane;
  /// Empty for a code that is not valid or not modelled.
  std::optional<Type> a, b, d;
  bool saturates, negates, transposesA, transposesB;
};
} // namespace

static std::optional<Type> getOperandType(Kind kind, unsigned code) {
  if (kind == Kind::TF32)
    return code == 2 ? std::optional(Type::TF32) : std::nullopt;
  if (code > 1)
    return std::nullopt;
  if (kind == Kind::F16)
    return code ? Type::BF16 : Type::F16;
  if (kind == Kind::I8)
    return code ? Type::S8 : Type::U8;
  return code ? Type::E5M2 : Type::E4M3;
}

Mma::Mma(const TensorOperation &operation)
    : details(operation.site.instruction->get<Details>()),
      firstLane(getLane(operation.target)) {
  uint32_t bits = operation.descriptor;
  m = (bits >> 24 & 31) * 16;
  n = (bits >> 17 & 63) * 8;
  a = getOperandType(details.kind, bits >> 7 & 7);
  b = getOperandType(details.kind, bits >> 10 & 7);
  if (unsigned code = bits >> 4 & 3; details.kind == Kind::I8)
    d = code == 2 ? std::optional(Type::S32) : std::nullopt;
  else if (code == 1)
    d = Type::F32;
  else if (!code && a != Type::BF16 && a != Type::TF32)
    d = Type::F16;
  saturates = bits >> 3 & 1;
  negates = (bits >> 13 ^ bits >> 14) & 1;
  transposesA = bits >> 15 & 1;
  transposesB = bits >> 16 & 1;
}

static Cta &getMember(const Warp &warp, unsigned groupSize, unsigned index) {
  return warp.cluster.ctas[warp.cta.rank / groupSize * groupSize + index];
}

static SharedMatrix getMatrix(Cta &cta, uint64_t descriptor, Type type,
                              bool isTransposed, unsigned chunksPerRow = 2) {
  unsigned mode = descriptor >> 62;
  return {cta.shared, descriptor,   mode ? 256u >> mode : chunkBytes,
          type,       isTransposed, chunksPerRow};
}

//===----------------------------------------------------------------------===//
// Performing
//===----------------------------------------------------------------------===//

/// The worst tag of a word of tensor memory that an operation reads.
static uint8_t readTag(const TensorOperation &operation, Place place) {
  uint32_t tags = 0;
  std::memcpy(&tags, place.getTags(), sizeof tags);
  if (tags)
    operation.warp->definedness->markOrigin(
        {reinterpret_cast<uint8_t *>(&tags), sizeof tags},
        *operation.site.instruction, *LanesOf{operation.site.lanes}, place);
  return getWorstTag(tags);
}

static void loadA(const TensorOperation &operation, const Mma &mma, Cta &cta,
                  unsigned part, unsigned firstK, Multiplicand &to) {
  if (!operation.site.instruction->get<Details>().aInTensorMemory)
    return getMatrix(cta, operation.a, *mma.a, mma.transposesA)
        .load(*operation.warp, operation.site, firstK, to);
  TensorMemory &memory = TensorMemory::of(cta);
  for (unsigned row = 0; row < mma.getRowsPerCta(); ++row) {
    uint8_t bytes[depthBytes];
    for (unsigned word = 0; word < depthBytes / 4; ++word) {
      Place place = memory.getPlace(mma.getLaneOfRow(row, part),
                                    getColumn(operation.a) + word);
      std::memcpy(bytes + 4 * word, place.getData(), 4);
      if (place.getTags())
        to.tags[row] = std::max(to.tags[row], readTag(operation, place));
    }
    for (unsigned at = 0; at < depthBytes; at += chunkBytes)
      to.setChunk(row, firstK + at / getBytes(*mma.a), *mma.a, bytes + at);
  }
}

/// One MMA's sum of products of bytes is exact in a float.
static uint32_t addInteger(uint32_t word, float term, bool saturates) {
  int64_t sum = int32_t(word) + int64_t(term);
  return saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
}

/// Adds terms to consecutive lanes of a column of D, or sets them.
static void accumulateLanes(const TensorOperation &first, const Mma &mma,
                            Place place, llvm::ArrayRef<float> terms,
                            llvm::ArrayRef<uint8_t> rowTags,
                            uint8_t columnTag) {
  auto *words = reinterpret_cast<uint32_t *>(place.getData());
  float sign = mma.negates ? -1 : 1, scale = 1.0f / (1 << mma.details.scale);
  size_t count = terms.size();
  if (!first.accumulates)
    std::fill_n(words, count, 0);
  if (mma.d == Type::F16)
    for (size_t at = 0; at < count; ++at)
      words[at] = toF16(fromF16(words[at]) * scale + terms[at] * sign);
  else if (mma.d == Type::S32)
    for (size_t at = 0; at < count; ++at)
      words[at] = addInteger(words[at], terms[at], mma.saturates);
  else
    for (size_t at = 0; at < count; ++at)
      words[at] = toBits(toFloat(words[at]) * scale + terms[at] * sign);

  auto *tags = reinterpret_cast<uint32_t *>(place.getTags());
  if (!tags)
    return;
  if (!first.accumulates)
    std::fill_n(tags, count, 0);
  uint32_t any = columnTag;
  for (size_t at = 0; at < count; ++at)
    any |= tags[at] | rowTags[at];
  for (size_t at = 0; any && at < count; ++at) {
    if (mma.d == Type::F16)
      tags[at] &= 0xFFFF;
    tags[at] = spreadTag(
        std::max({columnTag, rowTags[at],
                  readTag(first, {place.region, place.offset + 4 * at})}));
  }
}

/// `product` has the columns of one part of B, one after another.
static void accumulatePart(const TensorOperation &first, const Mma &mma,
                           unsigned member, unsigned part, const float *product,
                           const Multiplicand &a,
                           llvm::ArrayRef<uint8_t> columnTags) {
  TensorMemory &memory =
      TensorMemory::of(getMember(*first.warp, mma.details.groupSize, member));
  unsigned rows = mma.getRowsPerCta(), columns = mma.getColumnsPerPart();
  unsigned firstColumn =
      getColumn(first.target) + (mma.isFolded() ? 0 : part * columns);
  bool disablesAny = first.disabledLanes != decltype(first.disabledLanes){};
  unsigned step = disablesAny ? 1 : mma.usesHalfOfLanes() ? 16 : rows;
  for (unsigned row = 0; row < rows; row += step) {
    unsigned lane = mma.getLaneOfRow(row, part);
    if (first.disabledLanes[4 * member + lane / 32] >> lane % 32 & 1)
      continue;
    for (unsigned column = 0; column < columns; ++column)
      accumulateLanes(first, mma, memory.getPlace(lane, firstColumn + column),
                      {product + column * rows + row, step},
                      llvm::ArrayRef(a.tags).slice(row, step),
                      columnTags[column]);
  }
}

static void multiplyRun(const std::deque<TensorOperation> &operations,
                        unsigned length) {
  const TensorOperation &first = operations.front();
  Mma mma(first);
  unsigned groupSize = mma.details.groupSize;
  unsigned k = depthBytes / getBytes(*mma.a);
  unsigned rows = mma.getRowsPerCta(), columns = mma.getColumnsPerPart();
  unsigned partsPerCta = mma.getNumParts() / groupSize;
  thread_local Multiplicand a, b[2];
  thread_local std::vector<float> product(size_t(tensorLanes) * 256);
  for (unsigned member = 0; member < groupSize; ++member) {
    b[member].reset(mma.getColumnsPerCta(), length * k);
    for (unsigned index = 0; index < length; ++index)
      getMatrix(getMember(*first.warp, groupSize, member), operations[index].b,
                *mma.b, mma.transposesB)
          .load(*first.warp, operations[index].site, index * k, b[member]);
  }
  for (unsigned member = 0; member < groupSize; ++member)
    for (unsigned part = 0; part < mma.getNumParts(); ++part) {
      if (!part || mma.isFolded()) {
        a.reset(rows, length * k);
        for (unsigned index = 0; index < length; ++index)
          loadA(operations[index], mma,
                getMember(*first.warp, groupSize, member), part, index * k, a);
      }
      const Multiplicand &whole = b[part / partsPerCta];
      size_t firstColumn = size_t(part % partsPerCta) * columns;
      getHostMath().multiply(product.data(),
                             &whole.values[firstColumn * a.depth],
                             a.values.data(), columns, rows, a.depth);
      accumulatePart(first, mma, member, part, product.data(), a,
                     llvm::ArrayRef(whole.tags).slice(firstColumn, columns));
    }
}

/// The number of operations, from the first on, that make one product.
static unsigned getRunLength(const std::deque<TensorOperation> &operations) {
  constexpr unsigned maxLength = 16;
  const TensorOperation &first = operations.front();
  Mma mma(first);
  unsigned length = 1;
  for (; length < std::min<size_t>(operations.size(), maxLength); ++length) {
    const TensorOperation &next = operations[length];
    const auto &details = next.site.instruction->get<Details>();
    if (mma.d != Type::F32 || next.serial != first.serial + length ||
        !next.accumulates || details.kind != mma.details.kind ||
        details.isWeightStationary != mma.details.isWeightStationary ||
        details.scale || next.target != first.target ||
        next.descriptor != first.descriptor ||
        next.disabledLanes != first.disabledLanes)
      break;
  }
  return length;
}

static unsigned getCopiedRows(CopyShape shape) {
  return shape <= CopyShape::L128x128   ? 128
         : shape == CopyShape::Fourfold ? 32
                                        : 64;
}

static SharedMatrix getCopySource(Cta &cta, const TensorOperation &operation) {
  CopyShape shape = operation.site.instruction->get<Details>().copyShape;
  return getMatrix(cta, operation.a, Type::B8, false,
                   shape == CopyShape::L128x256 ? 2 : 1);
}

static void performCopy(const TensorOperation &operation) {
  const auto &details = operation.site.instruction->get<Details>();
  unsigned rows = getCopiedRows(details.copyShape);
  bool pairsNeighbours = details.copyShape == CopyShape::Pairs0123;
  for (unsigned member = 0; member < details.groupSize; ++member) {
    Cta &cta = getMember(*operation.warp, details.groupSize, member);
    auto copyChunk = [&](unsigned row, unsigned k, Place from) {
      for (unsigned copy = 0; copy < tensorLanes / rows; ++copy)
        for (unsigned word = 0; word < 4; ++word)
          copyBytes(operation.site,
                    TensorMemory::of(cta).getPlace(
                        pairsNeighbours ? row % 32 + row / 32 * 64 + copy * 32
                                        : row + copy * rows,
                        getColumn(operation.target) + 4 * k + word),
                    {from.region, from.offset + 4 * word}, 4);
    };
    getCopySource(cta, operation)
        .forEachChunk(*operation.warp, operation.site, 0, rows, copyChunk);
  }
}

static void performUpTo(TensorMemory &memory, uint32_t serial) {
  std::deque<TensorOperation> &operations = memory.operations;
  while (!operations.empty() && operations.front().serial <= serial) {
    unsigned length = 1;
    if (operations.front().site.instruction->get<Details>().kind == Kind::Copy)
      performCopy(operations.front());
    else
      multiplyRun(operations, length = getRunLength(operations));
    operations.erase(operations.begin(), operations.begin() + length);
  }
}

//===----------------------------------------------------------------------===//
// Issuing
//===----------------------------------------------------------------------===//

static bool refuse(const Site &site, const llvm::Twine &message,
                   const llvm::Twine &cure = "") {
  site.warp->cluster.stop(
      makeFinding(FindingKind::InvalidOperand, site, message, cure));
  return false;
}

static bool lack(const Site &site, const llvm::Twine &feature) {
  site.warp->cluster.stop(makeFinding(FindingKind::NotModelled, site,
                                      "the emulator does not model " +
                                          getShortName(*site.instruction) +
                                          " with " + feature));
  return false;
}

static bool checkMatrixDescriptor(const Site &site, uint64_t descriptor) {
  unsigned mode = descriptor >> 61;
  if ((descriptor >> 46 & 7) != 1 || descriptor >> 53 & 0xFF ||
      (mode % 2 && mode != 1))
    return refuse(
        site,
        formatv("{0:x} is not a matrix descriptor of tcgen05", descriptor),
        "set bits 46-48 to 1, bits 53-60 to 0, and bits 61-63 to 0, "
        "1, 2, 4 or 6");
  if (mode == 1)
    return lack(site, "a swizzle of wide atoms");
  return !(descriptor >> 52 & 1) || lack(site, "an absolute leading address");
}

static bool checkShape(const Site &site, const Mma &mma) {
  const Details &details = mma.details;
  unsigned groupSize = details.groupSize, rows = mma.getRowsPerCta();
  if (details.isWeightStationary)
    return (llvm::is_contained({32u, 64u, 128u}, mma.m) &&
            llvm::is_contained({64u, 128u, 256u}, mma.n)) ||
           refuse(site,
                  formatv("there is no weight-stationary MMA of shape {0}x{1}",
                          mma.m, mma.n),
                  "take M = 32, 64 or 128, and N = 64, 128 or 256");
  bool isCoarse = details.kind == Kind::I8 && (groupSize == 2 || mma.n > 32);
  unsigned step = (isCoarse ? 16 : 8) * groupSize;
  if ((rows == 64 || rows == 128) && mma.n && mma.n <= 256 && mma.n % step == 0)
    return true;
  return refuse(
      site,
      formatv("there is no MMA of shape {0}x{1} for .cta_group::{2}", mma.m,
              mma.n, groupSize),
      formatv("take M = {0} or {1}, and N a multiple of {2} up to 256",
              64 * groupSize, 128 * groupSize, step));
}

static bool checkMma(const TensorOperation &operation, const Mma &mma) {
  constexpr uint32_t saturateBit = 1 << 3, negateBits = 3 << 13;
  uint32_t reservedBits =
      1 << 2 | 1 << 6 | 1 << 23 | 1 << 29 |
      (mma.details.kind == Kind::I8 ? negateBits : saturateBit);
  const Site &site = operation.site;
  const Details &details = mma.details;
  uint32_t bits = operation.descriptor;
  unsigned groupSize = details.groupSize;
  if (details.kind == Kind::F8F6F4)
    for (unsigned code : {bits >> 7 & 7, bits >> 10 & 7})
      if (code >= 3 && code <= 5)
        return lack(site, "operands of 4 or 6 bits");
  if (bits & reservedBits || !mma.a || !mma.b || !mma.d ||
      (details.kind == Kind::F16 && mma.a != mma.b))
    return refuse(site, formatv("the instruction descriptor {0:x} has types or "
                                "reserved bits that '{1}' does not allow",
                                bits, site.instruction->statement->name));
  if (!checkShape(site, mma))
    return false;
  if (mma.firstLane && (!mma.usesHalfOfLanes() || mma.firstLane != 16))
    return refuse(
        site,
        formatv("the accumulator starts at lane {0} of tensor memory",
                mma.firstLane),
        "start it at lane 0, or at lane 16 with M = 64 and without .ws");
  if (details.aInTensorMemory && getLane(operation.a) != mma.firstLane)
    return refuse(site, formatv("A starts at lane {0} of tensor memory, but "
                                "the accumulator at lane {1}",
                                getLane(operation.a), mma.firstLane));
  if (details.aInTensorMemory && mma.transposesA)
    return refuse(site, "A is in tensor memory, so it cannot be transposed");
  if (!checkMatrixDescriptor(site, operation.b) ||
      (!details.aInTensorMemory && !checkMatrixDescriptor(site, operation.a)))
    return false;
  if (details.kind == Kind::TF32 && (mma.transposesA || mma.transposesB))
    return refuse(site, "a transposed tf32 operand needs the 128-byte swizzle "
                        "with 32-byte atoms");
  if (mma.transposesB && mma.getColumnsPerCta() * getBytes(*mma.b) % chunkBytes)
    return refuse(site,
                  formatv("a transposed 8-bit B needs N to be a multiple of "
                          "{0}, but it is {1}",
                          16 * groupSize, mma.n));
  return true;
}

static void notifySize(Warp &warp, const Mma &mma) {
  bool isAInShared = !mma.details.aInTensorMemory;
  unsigned sharedRows =
      mma.getColumnsPerCta() + (isAInShared ? mma.getRowsPerCta() : 0);
  warp.cluster.notify(&Observer::sizedMma, warp,
                      MmaSize{.sharedBytes = sharedRows * depthBytes,
                              .numCtas = mma.details.groupSize,
                              .m = mma.m,
                              .n = mma.n,
                              .k = depthBytes / getBytes(*mma.a),
                              .bits = getBits(*mma.a),
                              .isAInShared = isAInShared});
  // With M = 64, half of the tensor core idles, as if operands were wider.
  warp.cluster.notify(&Observer::multiplied, warp,
                      uint64_t(2) * mma.m * mma.n * depthBytes /
                          getBytes(*mma.a),
                      getBits(*mma.a) * (mma.usesHalfOfLanes() ? 2 : 1));
}

static bool issueMma(Warp &warp, TensorOperation &operation) {
  const Site &site = operation.site;
  const auto &details = site.instruction->get<Details>();
  unsigned lane = *LanesOf{site.lanes};
  llvm::ArrayRef<Slot> uses = site.instruction->uses.drop_front(details.bUse);
  operation.b = warp.read64(uses, lane);
  operation.descriptor = warp.registers[uses[2]][lane];
  operation.accumulates = warp.registers[uses[3]][lane];
  if (details.isWeightStationary) {
    constexpr uint64_t maskOrShiftBits = uint64_t(1) << 39 | uint64_t(63) << 56;
    if (uses.size() > 4 &&
        warp.read64(uses.drop_front(4), lane) & maskOrShiftBits)
      return lack(site, "columns of B that are masked or shifted");
  } else {
    for (auto [mask, slot] :
         llvm::zip(operation.disabledLanes, uses.drop_front(4)))
      mask = warp.registers[slot][lane];
  }
  Mma mma(operation);
  if (!checkMma(operation, mma))
    return false;
  notifySize(warp, mma);
  if (site.instruction->skipsData)
    return true;

  Completion completion{Completion::TensorCore, operation.serial};
  for (unsigned member = 0; member < details.groupSize; ++member) {
    Cta &cta = getMember(warp, details.groupSize, member);
    TensorMemory &memory = TensorMemory::of(cta);
    if (!memory.access(warp, site, TensorAccess::Accumulate, operation.serial,
                       {mma.getBands(), getColumn(operation.target),
                        mma.isFolded() ? mma.getColumnsPerPart() : mma.n}) ||
        (details.aInTensorMemory &&
         !memory.access(
             warp, site, TensorAccess::Multiply, operation.serial,
             {mma.getBands(), getColumn(operation.a), depthBytes / 4})))
      return false;
    if (!warp.cluster.isObserved())
      continue;
    if (!details.aInTensorMemory)
      getMatrix(cta, operation.a, *mma.a, mma.transposesA)
          .notifyRead(warp, site, completion, 0, mma.getRowsPerCta());
    getMatrix(cta, operation.b, *mma.b, mma.transposesB)
        .notifyRead(warp, site, completion, 0, mma.getColumnsPerCta());
  }
  warp.cluster.work += mma.m * mma.n / 64;
  return true;
}

static bool issueCopy(Warp &warp, const TensorOperation &operation) {
  const Site &site = operation.site;
  const auto &details = site.instruction->get<Details>();
  if (getLane(operation.target))
    return refuse(site,
                  formatv("the copy starts at lane {0} of tensor memory",
                          getLane(operation.target)),
                  "start it at lane 0: it fills all 128 lanes");
  if (!checkMatrixDescriptor(site, operation.a))
    return false;
  unsigned rowBytes =
      chunkBytes * (details.copyShape == CopyShape::L128x256 ? 2 : 1);
  warp.cluster.notify(
      &Observer::sizedMma, warp,
      MmaSize{getCopiedRows(details.copyShape) * rowBytes, details.groupSize});
  if (site.instruction->skipsData)
    return true;
  for (unsigned member = 0; member < details.groupSize; ++member) {
    Cta &cta = getMember(warp, details.groupSize, member);
    if (!TensorMemory::of(cta).access(
            warp, site, TensorAccess::Copy, operation.serial,
            {TensorBlock::allBands, getColumn(operation.target),
             details.copyShape == CopyShape::L128x256 ? 8u : 4u}))
      return false;
    getCopySource(cta, operation)
        .notifyRead(warp, site, {Completion::TensorCore, operation.serial}, 0,
                    getCopiedRows(details.copyShape));
  }
  warp.cluster.work += 32;
  return true;
}

static void executeIssue(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  const auto &details = instruction.get<Details>();
  if (!checkCtaGroup(warp, {&warp, &instruction, lanes}, details.groupSize))
    return;
  TensorMemory &queue = TensorMemory::of(getMember(warp, details.groupSize, 0));
  for (unsigned lane : LanesOf{lanes}) {
    TensorOperation operation{
        &warp,
        {&warp, &instruction, laneBit(lane)},
        ++queue.operationsIssued,
        details.target.get(warp, instruction, lane),
        details.aInTensorMemory
            ? details.aAddress.get(warp, instruction, lane)
            : warp.read64(instruction.uses.drop_front(details.aUse), lane)};
    if (details.kind == Kind::Copy ? !issueCopy(warp, operation)
                                   : !issueMma(warp, operation))
      return;
    if (!instruction.skipsData)
      queue.operations.push_back(operation);
    checkBacklog(operation.site, queue.operations.size());
  }
}

void emulator::decodeTensorMma(Decoder &decoder) {
  std::optional<unsigned> kind = decoder.takeOneOf(
      {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8"});
  if (!kind)
    return decoder.notModelled("its kind is not f16, tf32, f8f6f4 or i8");
  if (decoder.has("sp"))
    return decoder.notModelled("it is sparse");
  // A collector is only a cache, which the hardware need not use.
  decoder.takePrefixed("collector::");
  bool isWeightStationary = decoder.take("ws");
  Details details{Kind(*kind), takeCtaGroup(decoder),
                  TensorAddress::decode(decoder, 0)};
  details.isWeightStationary = isWeightStationary;
  if (isWeightStationary && details.groupSize != 1)
    return decoder.malformed("'tcgen05.mma.ws' needs .cta_group::1");
  llvm::StringRef target = decoder.linker.context.module.target;
  if (details.kind == Kind::I8 &&
      !llvm::is_contained({"sm_100a", "sm_101a", "sm_110a"}, target))
    return decoder.malformed(
        ".kind::i8 needs a .target such as sm_100a, but the module has " +
        target);
  details.aInTensorMemory = decoder.operand(1).kind == Operand::Address;
  details.aUse = decoder.getNumUses();
  if (details.aInTensorMemory)
    details.aAddress = TensorAddress::decode(decoder, 1);
  else
    decoder.use(1, Type::B64);
  details.bUse = decoder.getNumUses();
  decoder.use(2, Type::B64);
  decoder.use(3, Type::B32);
  bool hasMask =
      !isWeightStationary && decoder.operand(4).kind == Operand::Vector;
  decoder.use(4 + hasMask, Type::Pred);
  if (hasMask)
    for (const Operand &mask :
         decoder.elements(decoder.operand(4), 4 * details.groupSize))
      decoder.use(mask, Type::B32);
  bool hasMore = decoder.getNumOperands() > 5u + hasMask;
  if (hasMore && isWeightStationary) {
    decoder.use(5, Type::B64);
  } else if (hasMore && details.kind <= Kind::TF32) {
    int64_t scale = decoder.immediate(decoder.operand(5 + hasMask));
    if (scale < 0 || scale > 15)
      return decoder.malformed(
          formatv("scale-input-d is {0}, but must be from 0 to 15", scale));
    details.scale = scale;
  }
  decoder.endControlUses();
  decoder.emit(executeIssue, details);
}

void emulator::decodeTensorCopy(Decoder &decoder) {
  Details details{Kind::Copy, takeCtaGroup(decoder)};
  if (decoder.take("128x256b"))
    details.copyShape = CopyShape::L128x256;
  else if (decoder.take("128x128b"))
    details.copyShape = CopyShape::L128x128;
  else if (decoder.take("32x128b") && decoder.take("warpx4"))
    details.copyShape = CopyShape::Fourfold;
  else if (std::optional<unsigned> pairing =
               decoder.takeOneOf({"warpx2::02_13", "warpx2::01_23"});
           pairing && decoder.take("64x128b"))
    details.copyShape = *pairing ? CopyShape::Pairs0123 : CopyShape::Pairs0213;
  else
    return decoder.notModelled("its shape");
  details.target = TensorAddress::decode(decoder, 0);
  details.aUse = decoder.getNumUses();
  decoder.use(1, Type::B64);
  decoder.endControlUses();
  decoder.emit(executeIssue, details);
}

//===----------------------------------------------------------------------===//
// Committing
//===----------------------------------------------------------------------===//

namespace {
/// The last use is the mask, if there is one.
struct Commit {
  unsigned groupSize;
  bool isMulticast;
  Address barrier;
};
} // namespace

static void executeCommit(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  const auto &commit = instruction.get<Commit>();
  if (!checkCtaGroup(warp, {&warp, &instruction, lanes}, commit.groupSize))
    return;
  TensorMemory &queue = TensorMemory::of(getMember(warp, commit.groupSize, 0));
  for (unsigned lane : LanesOf{lanes}) {
    Site site{&warp, &instruction, laneBit(lane)};
    Place place =
        resolveShared(warp, instruction, lane, commit.barrier, 8, 8, true);
    if (!place.region)
      return;
    uint32_t serial = ++queue.operationsIssued;
    uint16_t ranks = commit.isMulticast
                         ? warp.registers[instruction.uses.back()][lane]
                         : 1 << place.region->cta->rank;
    if (!checkMulticast(site, ranks))
      return;
    for (unsigned rank : LanesOf{ranks}) {
      Mbarrier *barrier =
          findMbarrier(site, {&warp.cluster.ctas[rank].shared, place.offset});
      if (!barrier ||
          !arriveAfter(warp, site, *barrier,
                       {.kind = Signal::Commit, .serial = serial},
                       [&queue, serial] { performUpTo(queue, serial); }))
        return;
    }
  }
}

void emulator::decodeTensorCommit(Decoder &decoder) {
  Commit commit{takeCtaGroup(decoder), decoder.take("multicast::cluster")};
  decoder.take("mbarrier::arrive::one");
  decoder.take("shared::cluster");
  decoder.takeType({Type::B64});
  // Triton passes a shared address as a generic one, so only the low half of
  // either can count.
  commit.barrier = Address::decode(decoder, 0, Space::SharedCluster);
  if (commit.isMulticast)
    decoder.use(1, Type::B16);
  decoder.endControlUses();
  decoder.emit(executeCommit, commit);
}
