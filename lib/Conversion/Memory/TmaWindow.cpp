//===- TmaWindow.cpp - A tensor map and a box's place in it ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TmaWindow.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;
using arith::CmpIPredicate;

/// Where the edges along `axis` end, if they are constants.
static std::optional<int64_t> getStaticEnd(const ResolvedView &view,
                                           unsigned axis) {
  int64_t end = llvm::alignDown(INT32_MAX, tmaGlobalAlignment);
  for (const ResolvedView::Edge &edge : view.edges) {
    if (edge.axis != axis)
      continue;
    std::optional<int64_t> stop = getConstantIntValue(edge.size);
    if (!stop)
      return std::nullopt;
    for (auto &offset : ArrayRef(view.offsets).take_front(edge.numOffsets)) {
      if (std::optional<int64_t> index = getConstantIntValue(offset.index))
        *stop += evaluate(offset.mode, *index, view.numAxes)[axis];
      else if (llvm::any_of(offset.mode,
                            [&](AxisLeaf leaf) { return leaf.axis == axis; }))
        return std::nullopt;
    }
    end = std::min(end, *stop);
  }
  // A map cannot be empty. No box is then put within it.
  return end > 0 ? end : tmaGlobalAlignment;
}

llvm::Expected<TmaWindow> TmaWindow::get(Emitter &emit,
                                         const ResolvedView &view,
                                         ArrayRef<int64_t> boxModes,
                                         ArrayRef<int64_t> box, int64_t swizzle,
                                         bool isStore) {
  TmaWindow window;
  window.isStore = isStore;
  for (auto [axis, extent] : llvm::zip_equal(boxModes, box))
    window.modes.push_back({axis, extent});
  for (int64_t axis : llvm::seq(view.numAxes))
    if (!llvm::is_contained(boxModes, axis))
      window.modes.push_back({axis, 1});

  // A row's end cannot slide, since distances are multiples of 16 bytes.
  ViewType type = view.root.getType();
  IntegerAttr rowLength;
  if (Mode &row = window.modes.front(); hasEdge(view, row.axis)) {
    std::optional<int64_t> end = getStaticEnd(view, row.axis);
    if (!end)
      return llvm::createStringError(
          "along the contiguous mode it is sliced at run time, where TMA knows "
          "of no edge; slice that mode by constants");
    if (isStore && *end % type.getElementsIn(tmaGlobalAlignment) != 0)
      return llvm::createStringError(llvm::formatv(
          "its rows end after {0} bytes, and TMA stores whole multiples of "
          "{1}; end the slice at one",
          type.getBytes(*end), tmaGlobalAlignment));
    window.beyondRow = llvm::alignTo(*end, tmaGlobalAlignment);
    rowLength = emit.getI64IntegerAttr(*end);
    row.bounds = Bounds::get(emit, view, row.axis);
  }

  window.slides = llvm::any_of(view.edges, [&](const auto &edge) {
    return edge.axis != boxModes.front();
  });
  int64_t excess = window.slides ? int64_t(window.modes.size()) +
                                       TensorMapOp::numDigits - tmaMaxRank
                                 : 0;
  for (Mode &mode : llvm::reverse(llvm::drop_begin(window.modes))) {
    mode.isFolded = excess > 0 && mode.box == 1;
    excess -= mode.isFolded;
    if (!mode.isFolded && !hasEdge(view, mode.axis))
      continue;
    mode.bounds = Bounds::get(emit, view, mode.axis);
    mode.stride = emit.getBytes(
        StrideOp::create(emit, emit.getI64Type(), view.root, mode.axis), type);
  }
  if (excess > 0)
    return llvm::createStringError(llvm::formatv(
        "a slice with an edge of its own can be copied along only {0} modes at "
        "once; index the others",
        tmaMaxRank - TensorMapOp::numDigits));

  SmallVector<int64_t> mapModes, mapBox;
  for (const Mode &mode : window.modes) {
    if (mode.isFolded)
      continue;
    mapModes.push_back(mode.axis);
    mapBox.push_back(mode.box);
  }
  window.map = LLVM::IntToPtrOp::create(
      emit, emit.getType<LLVM::LLVMPointerType>(),
      TensorMapOp::create(emit, view.root, mapModes, mapBox, swizzle, rowLength,
                          window.slides, /*written=*/isStore)
          .getResult());
  return window;
}

SmallVector<Value> TmaWindow::getCoordinates(Emitter &emit,
                                             ArrayRef<Value> position) const {
  auto sub = [&](Value a, Value b) {
    return emit.createOrFold<arith::SubIOp>(a, b);
  };
  auto compare = [&](CmpIPredicate predicate, Value a, Value b) {
    return emit.createOrFold<arith::CmpIOp>(predicate, a, b);
  };
  auto select = [&](Value condition, Value yes, Value no) {
    return emit.createOrFold<arith::SelectOp>(condition, yes, no);
  };
  Type wide = emit.getI64Type();
  Value zero = emit.constant(0), distance = emit.constant(0, wide);
  Value exists = emit.constant(1, emit.getI1Type());
  auto slide = [&](const Mode &mode, Value steps) {
    distance =
        emit.add(distance, emit.createOrFold<arith::MulIOp>(
                               emit.createOrFold<arith::ExtSIOp>(wide, steps),
                               mode.stride));
  };

  SmallVector<Value> coordinates;
  for (const Mode &mode : modes) {
    Value at = position[mode.axis];
    if (!mode.bounds) {
      coordinates.push_back(at);
      continue;
    }
    auto [begin, end, extent] = *mode.bounds;
    Value length = sub(end, begin), index = sub(at, begin);
    if (mode.isFolded) {
      exists = emit.both(exists, emit.below(index, length));
      slide(mode, at);
      continue;
    }

    // Whether the box starts before the slice, and reaches into it.
    Value isEarly = emit.both(
        emit.below(emit.add(index, mode.box - 1), emit.constant(mode.box - 1)),
        compare(CmpIPredicate::ne, length, zero));
    bool isRow = &mode == &modes.front();
    // One map cannot have both edges, and a store cannot start before its map.
    Value canLoadEarly = emit.constant(0, emit.getI1Type());
    if (!isStore && isRow)
      canLoadEarly = emit.equals(begin, 0);
    else if (!isStore)
      canLoadEarly = emit.createOrFold<arith::OrIOp>(
          compare(CmpIPredicate::sle, emit.add(index, mode.box), length),
          compare(CmpIPredicate::eq, length, extent));
    if (mode.box > 1)
      AssertOp::create(
          emit,
          emit.createOrFold<arith::OrIOp>(emit.equals(isEarly, 0),
                                          canLoadEarly),
          isStore ? "a TMA store must not overhang the start of a slice"
          : isRow ? "a TMA load must not overhang the start of a slice of the "
                    "contiguous mode"
                  : "a TMA load must not overhang both ends of a slice");
    isEarly = emit.both(canLoadEarly, isEarly);

    if (isRow) {
      Value isInside =
          emit.createOrFold<arith::OrIOp>(isEarly, emit.below(index, length));
      coordinates.push_back(select(isInside, at, emit.constant(beyondRow)));
      continue;
    }
    // An early box gets a map that starts where the slice does. Any other that
    // starts outside the slice is put just beyond the map.
    Value lead = sub(extent, length);
    coordinates.push_back(select(
        isEarly, index,
        emit.add(emit.createOrFold<arith::MinUIOp>(index, length), lead)));
    slide(mode, select(isEarly, begin, sub(end, extent)));
  }

  if (slides) {
    constexpr int64_t base = TensorMapOp::digitBase;
    Value units = emit.div(distance, tmaGlobalAlignment);
    coordinates.push_back(emit.resize(emit.rem(units, base), 32));
    coordinates.push_back(select(exists, emit.resize(emit.div(units, base), 32),
                                 emit.constant(base)));
  }
  return coordinates;
}
