//===- TmaPlan.cpp - The boxes of a TMA copy ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TmaPlan.h"

#include "truchet/Dialect/Analysis/Strides.h"
#include "truchet/Target/Atoms.h"
#include "truchet/Target/MmaAtoms.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace truchet;
using llvm::Error;
using llvm::Expected;

/// A plain view may take this many instructions, or any number of more than
/// `smallBoxBytes`, as the strips of a swizzled tile do.
static constexpr int64_t fewInstructions = 4;
static constexpr int64_t smallBoxBytes = 1024;

//===----------------------------------------------------------------------===//
// Requests
//===----------------------------------------------------------------------===//

static Error checkTensor(const ResolvedView &global) {
  ViewType type = global.root.getType();
  std::optional<unsigned> mode = global.findContiguousMode();
  if (!mode)
    return refuseTma(
        "none of its modes has stride 1; make the tensor contiguous "
        "along one");
  if (global.getRootAlignment() < tmaGlobalAlignment)
    return refuseTma("its address and strides are multiples of only {0} bytes; "
                     "pad them to {1}",
                     global.getRootAlignment(), tmaGlobalAlignment);
  int64_t start = global.getOriginDivisor(global.modes[*mode].front().axis);
  if (start % type.getElementsIn(tmaGlobalAlignment) != 0)
    return refuseTma(
        "along the contiguous mode it starts at a multiple of only "
        "{0} bytes; make that {1}",
        type.getBytes(start), tmaGlobalAlignment);
  return Error::success();
}

/// Sorts by the steps in shared memory, and merges where both sides allow.
static SmallVector<JointLeaf> coalesceJointly(SmallVector<JointLeaf> leaves) {
  llvm::sort(leaves, [](const JointLeaf &a, const JointLeaf &b) {
    return a.sharedStep < b.sharedStep;
  });
  auto continues = [](const JointLeaf &lower, const JointLeaf &upper) {
    auto [extent, step, axis] = lower.global;
    return upper.global.axis == axis && upper.global.step == extent * step &&
           upper.sharedStep == extent * lower.sharedStep;
  };
  SmallVector<JointLeaf> merged;
  for (const JointLeaf &leaf : leaves) {
    if (!merged.empty() && continues(merged.back(), leaf))
      merged.back().global.extent *= leaf.global.extent;
    else
      merged.push_back(leaf);
  }
  return merged;
}

/// Adds `leaf`, cut wherever a nested mode of a restride changes its stride.
static Error addLeaf(TmaRequest &request, JointLeaf leaf) {
  auto &[extent, step, axis] = leaf.global;
  int64_t period = 1;
  for (RunTimeLeaf given : getGivenLeaves(request.global, axis)) {
    std::optional<int64_t> radix =
        given.extent ? getConstantIntValue(given.extent) : std::nullopt;
    if (!radix)
      break;
    period *= *radix;
    if (step == 0 || step >= period || step * extent <= period)
      continue;
    if (period % step != 0 || step * extent % period != 0)
      return refuseTma(
          "its layout runs evenly for only {0} elements; use tiles "
          "that divide that, or multiples of it",
          period);
    int64_t taken = period / step;
    request.leaves.push_back({{taken, step, axis}, leaf.sharedStep});
    leaf = {{extent / taken, period, axis}, leaf.sharedStep * taken};
  }
  request.leaves.push_back(leaf);
  return Error::success();
}

ViewType TmaRequest::getSharedType() const {
  ViewType type = global.root.getType();
  Type byte = IntegerType::get(type.getContext(), CHAR_BIT);
  return hasGaps ? ViewType::get(type.getContext(), type.getShape(), byte,
                                 type.getSpace())
                 : type;
}

/// If the buffer has the gaps that a tensor map can leave, counts its steps in
/// bytes.
static void closeGaps(TmaRequest &request, SmallVectorImpl<JointLeaf> &leaves) {
  auto passesGap = [](const JointLeaf &leaf) {
    return leaf.sharedStep % (2 * gappedRun) == 0;
  };
  request.hasGaps = request.global.root.getType().getElementBits() < CHAR_BIT &&
                    leaves.size() > 1 && leaves[0].sharedStep == 1 &&
                    leaves[0].global.extent == gappedRun &&
                    llvm::all_of(llvm::drop_begin(leaves), passesGap) &&
                    getTarget(request.copy).hasNarrowFloats;
  if (!request.hasGaps)
    return;
  for (JointLeaf &leaf : llvm::drop_begin(leaves))
    leaf.sharedStep /= 2;
  request.sharedDivisor /= 2;
}

Expected<TmaRequest> TmaRequest::forCopy(CopyOp copy, ResolvedView global,
                                         const ResolvedView &shared) {
  if (Error error = checkTensor(global))
    return error;
  auto buffer = shared.root.getDefiningOp<SharedOp>();
  if (!buffer.getPattern().empty()) {
    int base = getElementSwizzle(0, buffer.getType().getElementBits()).base;
    return refuseTma(
        "the hardware lacks the swizzle of '{0}'; for its type use "
        "Swizzle(b, {1}, 3) with b from 0 to 3",
        buffer.getName(), base);
  }
  TmaRequest request{copy, std::move(global)};
  request.buffer = shared.getName();
  request.swizzle = buffer.getSwizzle().value_or(0);
  request.sharedDivisor = shared.getOriginDivisor(0);
  request.isStore = !copy.isLoad();
  if (std::optional<uint64_t> axis = copy.getMulticast())
    request.peers = copy->getParentOfType<KernelOp>().getCluster()[*axis];

  SmallVector<JointLeaf> leaves;
  for (auto [mode, sharedLeaves] : llvm::enumerate(shared.modes)) {
    int64_t step = 1;
    for (const AxisLeaf &leaf : coalesce(sharedLeaves)) {
      std::optional<AxisLeaves> parts =
          request.global.compose(AxisLeaf{leaf.extent, step, unsigned(mode)});
      if (!parts)
        return refuseTma("mode {0} does not divide into the runs of {1} that "
                         "'{2}' has; give that buffer another layout",
                         mode, leaf.extent, request.buffer);
      int64_t sharedStep = leaf.step;
      for (const AxisLeaf &part : *parts) {
        leaves.push_back({part, sharedStep});
        sharedStep *= part.extent;
      }
      step *= leaf.extent;
    }
  }
  leaves = coalesceJointly(std::move(leaves));
  closeGaps(request, leaves);
  for (JointLeaf leaf : coalesceJointly(std::move(leaves)))
    if (Error error = addLeaf(request, leaf))
      return error;
  return request;
}

Expected<TmaRequest> TmaRequest::forPrefetch(ResolvedView global) {
  if (Error error = checkTensor(global))
    return error;
  // A hint must not make a launch fail, as a map of run-time strides could.
  int64_t unit = global.root.getType().getElementsIn(tmaGlobalAlignment);
  for (unsigned axis : llvm::seq(global.numAxes))
    if (getGivenLeaves(global, axis).size() > 1 ||
        (axis != global.getUnitAxis() && !global.isMerged(axis) &&
         getStrideDivisor(global, axis) % unit != 0))
      return refuseTma("its strides are not known to suit a map");
  // It does no harm to fetch what lies beyond a slice, within the tensor.
  global.edges.clear();
  AxisLeaves leaves;
  for (const AxisLeaves &mode : global.modes)
    leaves.append(coalesce(mode));
  llvm::erase_if(leaves, [](AxisLeaf leaf) { return leaf.step == 0; });
  llvm::stable_sort(leaves, [&](AxisLeaf a, AxisLeaf b) {
    return std::pair(a.axis != global.getUnitAxis(), a.step) <
           std::pair(b.axis != global.getUnitAxis(), b.step);
  });
  TmaRequest request{CopyOp(), std::move(global)};
  for (int64_t dense = 1; AxisLeaf leaf : leaves)
    request.leaves.push_back({leaf, std::exchange(dense, dense * leaf.extent)});
  return request;
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

/// The largest divisor of `extent` that a box may have, when each step along it
/// takes `stepBytes` and what follows must start at a multiple of `alignment`.
static int64_t getBoxExtent(int64_t extent, int64_t stepBytes,
                            int64_t alignment = tmaSharedAlignment) {
  if (extent <= tmaMaxBoxExtent)
    return extent;
  int64_t taken = tmaMaxBoxExtent;
  while (taken > 1 &&
         (extent % taken != 0 || taken * stepBytes % alignment != 0))
    --taken;
  return taken;
}

/// Whether `leaf` can be the next dimension of a box.
static bool canExtend(const TmaRequest &request, ArrayRef<AxisLeaf> box,
                      AxisLeaf leaf, bool divides) {
  bool opensAxis = leaf.step == 1 && llvm::none_of(box, [&](AxisLeaf other) {
                     return other.axis == leaf.axis && other.step != 0;
                   });
  if (opensAxis || !divides)
    return opensAxis;
  // The order of two writes to one element would be left open.
  return leaf.step != 0 || !request.isStore;
}

/// Fills a box of at most `maxRank` dimensions. Unless it `divides` axes, each
/// of them is another of the tensor's.
static Transfer fillBox(const TmaRequest &request, bool divides,
                        size_t maxRank) {
  ViewType type = request.getSharedType();
  int64_t strip = type.getElementsIn(request.swizzle), dense = 1;
  Transfer transfer;
  for (auto [leaf, sharedStep] : request.leaves) {
    while (sharedStep == dense && transfer.box.size() < maxRank &&
           canExtend(request, transfer.box, leaf, divides)) {
      bool isSwizzledRow = strip != 0 && dense == 1 && leaf.extent % strip == 0;
      int64_t taken = isSwizzledRow
                          ? strip
                          : getBoxExtent(leaf.extent, type.getBytes(dense));
      // The rest of a row can be the box's next dimension, which asks less.
      if (divides && dense == 1 && taken == 1)
        taken = getBoxExtent(leaf.extent, type.getBytes(1), tmaGlobalAlignment);
      transfer.box.push_back({taken, leaf.step, leaf.axis});
      leaf = {leaf.extent / taken, leaf.step * taken, leaf.axis};
      dense = sharedStep *= taken;
      if (leaf.extent == 1 || taken == 1)
        break;
    }
    if (leaf.extent == 1)
      continue;
    transfer.globalRepeats.push_back(leaf);
    transfer.sharedRepeats.push_back({leaf.extent, sharedStep, 0});
  }
  return transfer;
}

static Error checkBox(const TmaRequest &request, const Transfer &transfer) {
  const ResolvedView &global = request.global;
  ViewType type = global.root.getType();
  unsigned mode = *global.findContiguousMode();
  unsigned unitAxis = global.modes[mode].front().axis;
  if (transfer.box.empty() || transfer.box[0].axis != unitAxis ||
      transfer.box[0].step != 1)
    return refuseTma("it is contiguous along mode {0} and '{1}' is not; change "
                     "that buffer's layout",
                     mode, request.buffer);
  ViewType sharedType = request.getSharedType();
  if (int64_t whole = request.leaves.front().global.extent;
      transfer.box[0].extent == 1 && whole > tmaMaxBoxExtent)
    return refuseTma("its rows of {0} elements do not divide into boxes of at "
                     "most {1}; for '{2}', make them a multiple of {3}",
                     whole, tmaMaxBoxExtent, request.buffer,
                     sharedType.getElementsIn(tmaSharedAlignment));
  int64_t row = sharedType.getBytes(transfer.box[0].extent);
  if (request.swizzle != 0 ? row != request.swizzle
                           : row % tmaGlobalAlignment != 0)
    return refuseTma("its rows are {0} bytes long; for '{1}', make them a "
                     "multiple of {2}",
                     row, request.buffer,
                     std::max(request.swizzle, tmaGlobalAlignment));
  for (AxisLeaf leaf : llvm::concat<const AxisLeaf>(
           ArrayRef(transfer.box).drop_front(), transfer.globalRepeats))
    if (leaf.axis == unitAxis && getGivenLeaves(global, unitAxis).size() < 2 &&
        leaf.step % type.getElementsIn(tmaGlobalAlignment) != 0)
      return refuseTma(
          "its rows are {0} bytes apart; make that a multiple of {1}",
          type.getBytes(leaf.step), tmaGlobalAlignment);
  int64_t aligned = request.sharedDivisor;
  for (const AxisLeaf &leaf : transfer.sharedRepeats)
    aligned = std::gcd(aligned, leaf.step);
  if (aligned % sharedType.getElementsIn(tmaSharedAlignment) != 0)
    return refuseTma(
        "its pieces in '{0}' start at multiples of only {1} bytes; "
        "make that {2}",
        request.buffer, sharedType.getBytes(aligned), tmaSharedAlignment);
  return Error::success();
}

/// Gives each CTA of a multicast a part of every box, or else some of the
/// boxes.
static Error shareAmongPeers(const TmaRequest &request, Transfer &transfer) {
  int64_t peers = request.peers, elements = getSize(transfer.box);
  if (peers == 1)
    return Error::success();
  int64_t bytes = request.getSharedType().getBytes(elements);
  auto divide = [&](AxisLeaf &leaf) {
    leaf.extent /= peers;
    return AxisLeaf{peers, leaf.step * leaf.extent, leaf.axis};
  };
  if (transfer.box.back().extent % peers == 0 &&
      bytes % (peers * tmaSharedAlignment) == 0) {
    transfer.share = {divide(transfer.box.back()), elements / peers};
    return Error::success();
  }
  for (auto [global, shared] : llvm::zip(llvm::reverse(transfer.globalRepeats),
                                         llvm::reverse(transfer.sharedRepeats)))
    if (global.extent % peers == 0) {
      transfer.share = {divide(global), divide(shared).step};
      return Error::success();
    }
  return refuseTma(
      "a box of shape {0} and {1} bytes cannot be divided among {2} "
      "CTAs in multiples of {3} bytes; use a larger tile or no "
      "multicast",
      describeShape(llvm::map_to_vector(
          transfer.box, [](AxisLeaf leaf) { return leaf.extent; })),
      bytes, peers, tmaSharedAlignment);
}

static Error checkGaps(const TmaRequest &request, const Transfer &transfer) {
  constexpr int64_t row = 128;
  const AxisLeaf &first = transfer.box.front();
  if (request.isStore)
    return refuseTma("'{0}' has gaps between its 4-bit elements, which only a "
                     "load can leave",
                     request.buffer);
  if (first.extent != row ||
      request.global.getOriginDivisor(first.axis) % row != 0)
    return refuseTma(
        "4-bit elements that an MMA multiplies by 8-bit ones are copied {0} at "
        "a time along K; start and end at multiples of that",
        row);
  if (transfer.map.slides)
    return refuseTma(
        "4-bit elements that an MMA multiplies by 8-bit ones cannot come from "
        "a slice with an edge of its own; tile the whole tensor");
  return Error::success();
}

static Expected<Transfer> complete(const TmaRequest &request, Transfer transfer,
                                   bool mayRequire) {
  if (Error error = checkBox(request, transfer))
    return error;
  if (Error error = shareAmongPeers(request, transfer))
    return error;
  AxisLeaves moves = transfer.globalRepeats;
  moves.push_back(transfer.share.global);
  TmaMap::Query query{request.global, transfer.box, moves, request.isStore,
                      mayRequire};
  if (CopyOp copy = request.copy)
    query.path = copy.getGlobalView();
  if (Error error = TmaMap::get(query).moveInto(transfer.map))
    return error;
  if (request.hasGaps)
    if (Error error = checkGaps(request, transfer))
      return error;
  return transfer;
}

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

/// Whether a layout has made some mode of the view other than one of an axis.
static bool isComposed(const ResolvedView &view) {
  SmallVector<unsigned> axes;
  for (unsigned axis : llvm::seq(view.numAxes))
    if (getGivenLeaves(view, axis).size() > 1)
      return true;
  for (const AxisLeaves &mode : view.modes)
    for (AxisLeaf leaf : coalesce(mode)) {
      if (leaf.step != 1 || llvm::is_contained(axes, leaf.axis))
        return true;
      axes.push_back(leaf.axis);
    }
  return false;
}

/// The elements of a box before the CTAs of a multicast have shared it.
static int64_t getWholeBoxSize(const Transfer &transfer) {
  int64_t size = getSize(transfer.box);
  return size == transfer.share.sharedStep ? size * transfer.share.global.extent
                                           : size;
}

static bool isTooSplit(const TmaRequest &request, const Transfer &transfer) {
  if (isComposed(request.global))
    return transfer.getCount() > 1;
  int64_t elements = getWholeBoxSize(transfer);
  return transfer.getCount() > fewInstructions &&
         request.global.root.getType().getBytes(elements) <= smallBoxBytes;
}

static std::string explainSplit(const TmaRequest &request,
                                const Transfer &transfer) {
  AxisLeaf next = transfer.globalRepeats.front();
  if (transfer.sharedRepeats.front().step > getWholeBoxSize(transfer))
    return llvm::formatv("its pieces do not follow one another in '{0}'; copy "
                         "to a whole buffer, in a layout without gaps",
                         request.buffer);
  if (next.step == 0)
    return "it writes elements more than once; give each an offset of its own";
  if (next.extent > tmaMaxBoxExtent)
    return llvm::formatv("a box is at most {0} long, and no such length suits "
                         "a run of {1}; use a multiple of {2}",
                         tmaMaxBoxExtent, next.extent, tmaSharedAlignment);
  return llvm::formatv(
      "one box would need more than the {0} dimensions of a tensor map; use a "
      "layout with fewer leaves, or a tensor with fewer modes{1}",
      tmaMaxRank,
      transfer.map.slides ? ", or slice by constants, since an edge takes two"
                          : "");
}

/// The divided transfer of the fewest instructions that has a map.
static std::optional<Transfer> findDivided(const TmaRequest &request,
                                           bool hasEdgePath) {
  for (size_t rank = tmaMaxRank; rank > 0; --rank) {
    std::optional<Transfer> transfer = llvm::expectedToOptional(
        complete(request, fillBox(request, /*divides=*/true, rank),
                 /*mayRequire=*/!hasEdgePath && request.copy));
    if (transfer && (hasEdgePath || !transfer->map.needsInside()))
      return transfer;
  }
  return std::nullopt;
}

Expected<TmaPlan> TmaPlan::get(const TmaRequest &request) {
  Expected<Transfer> plain =
      complete(request, fillBox(request, /*divides=*/false, tmaMaxRank),
               /*mayRequire=*/true);
  bool hasPlain = bool(plain);
  if (hasPlain && !isTooSplit(request, *plain))
    return TmaPlan{std::move(*plain)};

  std::optional<Transfer> divided = findDivided(request, hasPlain);
  if (!hasPlain && !divided)
    return plain.takeError();
  llvm::consumeError(plain.takeError());
  TmaPlan plan;
  if (hasPlain && (!divided || divided->getCount() >= plain->getCount())) {
    plan.transfer = std::move(*plain);
  } else {
    plan.transfer = std::move(*divided);
    if (plan.transfer.map.needsInside())
      plan.atEdge = std::move(*plain);
  }
  if (isTooSplit(request, plan.transfer))
    plan.splitReason = explainSplit(request, plan.transfer);
  return plan;
}
