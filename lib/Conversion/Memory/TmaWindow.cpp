//===- TmaWindow.cpp - A tensor map and a box's place in it ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TmaWindow.h"

#include "Memory/Guards.h"
#include "truchet/Dialect/Analysis/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;
using arith::CmpIPredicate;
using Kind = TmaMap::Dimension::Kind;

/// An aligned coordinate past the end of a row, at which a box does not wrap.
static constexpr int64_t beyondAnyRow = INT32_MAX - 2 * tmaMaxBoxExtent + 1;

TmaWindow::TmaWindow(Emitter &emit, const ResolvedView &view,
                     const TmaMap &shape, int64_t swizzle, bool isStore,
                     bool hasGaps)
    : type(view.root.getType()),
      countsBytes(type.getElementBits() < CHAR_BIT && !hasGaps),
      isPresent(passesGuards(emit, view)), isStore(isStore),
      slides(shape.slides) {
  SmallVector<int64_t> mapModes, mapBox;
  for (const TmaMap::Dimension &dimension : shape.dimensions) {
    Mode &mode = modes.emplace_back(Mode{dimension});
    if (mode.kind == Kind::Digit) {
      mode.unit = TmaMap::buildUnit(emit, view, dimension);
      if (const TmaMap::Dimension *next = shape.findNextDigit(dimension))
        mode.nextUnit = TmaMap::buildUnit(emit, view, *next);
    }
    if (mode.kind == Kind::Folded ||
        (mode.kind == Kind::Whole && hasEdge(view, mode.axis))) {
      mode.bounds = Bounds::get(emit, view, mode.axis);
      mode.stride = buildLeaves(emit, view, mode.axis)[0].step;
    }
    if (mode.kind == Kind::Folded)
      continue;
    mapBox.push_back(mode.box);
    if (!shape.recipe)
      mapModes.push_back(mode.axis);
  }

  IntegerAttr rowLength;
  if (shape.rowLength) {
    beyondRow = llvm::alignTo(
        *shape.rowLength,
        std::max(tmaGlobalAlignment, type.getElementsIn(tmaGlobalAlignment)));
    rowLength = emit.getI64IntegerAttr(*shape.rowLength);
  }
  DictionaryAttr recipe;
  if (shape.recipe)
    recipe = shape.recipe->getAttribute(emit.getContext());
  map = LLVM::IntToPtrOp::create(
      emit, emit.getType<LLVM::LLVMPointerType>(),
      TensorMapOp::create(emit, view.root, mapModes, mapBox, swizzle, rowLength,
                          slides, /*written=*/isStore, recipe, hasGaps)
          .getResult());
}

/// Rounds down, so that a box that starts before the tensor has the right rows.
static Value countUnits(Emitter &emit, Value position, Value unit) {
  std::optional<int64_t> known = getConstantIntValue(unit);
  if (known && llvm::isPowerOf2_64(*known))
    return emit.createOrFold<arith::ShRSIOp>(
        position, emit.constant(llvm::Log2_64(*known)));
  return emit.createOrFold<arith::FloorDivSIOp>(position, unit);
}

static Value getDigit(Emitter &emit, Value position, Value unit,
                      Value nextUnit) {
  if (nextUnit)
    position = emit.createOrFold<arith::SubIOp>(
        position, emit.createOrFold<arith::MulIOp>(
                      countUnits(emit, position, nextUnit), nextUnit));
  return countUnits(emit, position, unit);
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
    steps = emit.createOrFold<arith::ExtSIOp>(wide, steps);
    distance = emit.add(distance, emit.getBytes(steps, mode.stride, type));
  };

  SmallVector<Value> coordinates;
  for (const Mode &mode : modes) {
    Value at = position[mode.axis];
    if (mode.kind == Kind::Reach)
      at = zero;
    else if (mode.kind == Kind::Digit)
      at = getDigit(emit, at, mode.unit, mode.nextUnit);
    if (!mode.bounds) {
      coordinates.push_back(at);
      continue;
    }
    auto [begin, end, extent] = *mode.bounds;
    Value length = sub(end, begin), index = sub(at, begin);
    if (mode.kind == Kind::Folded) {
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

  if (countsBytes)
    coordinates.front() = emit.getBytes(coordinates.front(), type);
  coordinates.front() =
      select(isPresent, coordinates.front(), emit.constant(beyondAnyRow));
  if (slides) {
    constexpr int64_t base = TensorMapOp::digitBase;
    Value units = emit.div(distance, tmaGlobalAlignment);
    coordinates.push_back(emit.resize(emit.rem(units, base), 32));
    coordinates.push_back(select(exists, emit.resize(emit.div(units, base), 32),
                                 emit.constant(base)));
  }
  return coordinates;
}
