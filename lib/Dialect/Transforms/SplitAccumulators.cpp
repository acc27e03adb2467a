//===- SplitAccumulators.cpp - Slices of accumulators ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The edges of the slices that MMAs add to cut an accumulator into cells, and
// each cell becomes an accumulator. All the role's warps then share each MMA,
// each cell starts as zero by itself, and reading one waits for no other's
// MMAs.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Target/Atoms.h"

#include <map>
#include <set>

using namespace mlir;
using namespace truchet;

namespace {
struct Span {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Span intersect(Span other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  auto operator<=>(const Span &) const = default;
};

/// Some rows and columns of an accumulator.
struct Box {
  Span rows, columns;

  Coordinate getShape() const { return {rows.size(), columns.size()}; }
  /// The part of `shape` that starts at `offsets` within this box.
  Box getPart(ArrayRef<int64_t> offsets, ArrayRef<int64_t> shape) const {
    int64_t row = rows.begin + offsets[0];
    int64_t column = columns.begin + offsets[1];
    return {{row, row + shape[0]}, {column, column + shape[1]}};
  }
  auto operator<=>(const Box &) const = default;
};

struct Use {
  Operation *op;
  Box box;
};

class Splitter {
public:
  explicit Splitter(AccumulatorOp accumulator) : accumulator(accumulator) {}
  LogicalResult run();

private:
  /// The tiles that one load has read from the cells.
  using Loaded = std::map<Box, Value>;

  LogicalResult collect(Value view, Box box);
  LogicalResult cutRound(MmaOp mma, Box box);
  void split(MmaOp mma, Box box);
  void split(StoreOp store, Box box);
  void replace(ImplicitLocOpBuilder &builder, Value tile, Box box,
               Loaded &loaded);

  AccumulatorOp accumulator;
  SmallVector<Use> uses;
  /// Each after its own slices.
  SmallVector<SliceOp> slices;
  std::set<int64_t> rowCuts, columnCuts;
  std::map<Box, Value> cells;
};
} // namespace

/// The spans between neighbouring `cuts` that overlap `wanted`.
static SmallVector<Span> findSpans(const std::set<int64_t> &cuts, Span wanted) {
  SmallVector<Span> spans;
  for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts)))
    if (wanted.intersect({begin, end}).size() > 0)
      spans.push_back({begin, end});
  return spans;
}

/// Takes `part` from a tile or a view that stands for `whole`.
static Value take(ImplicitLocOpBuilder &builder, Value value, Box whole,
                  Box part) {
  return takePart(builder, value,
                  {part.rows.begin - whole.rows.begin,
                   part.columns.begin - whole.columns.begin},
                  part.getShape());
}

static Value join(ImplicitLocOpBuilder &builder, ValueRange parts,
                  unsigned axis) {
  if (parts.size() == 1)
    return parts.front();
  RankedTensorType first = getPlainTileType(parts.front());
  Coordinate shape(first.getShape());
  for (Value part : parts.drop_front())
    shape[axis] += getPlainTileType(part).getDimSize(axis);
  return ConcatOp::create(builder, first.clone(shape), parts, uint64_t(axis));
}

/// The tile that `cell` holds, with `tile` in the place of `part`.
static Value insert(ImplicitLocOpBuilder &builder, Value view, Box cell,
                    Value tile, Box part) {
  if (part == cell)
    return tile;
  Value old = LoadOp::create(builder, getPlainTileType(view), view);
  auto putBetween = [&](Box before, Box after, unsigned axis) {
    SmallVector<Value> parts = {tile};
    if (before.getShape()[axis] > 0)
      parts.insert(parts.begin(), take(builder, old, cell, before));
    if (after.getShape()[axis] > 0)
      parts.push_back(take(builder, old, cell, after));
    tile = join(builder, parts, axis);
  };
  putBetween({part.rows, {cell.columns.begin, part.columns.begin}},
             {part.rows, {part.columns.end, cell.columns.end}}, /*axis=*/1);
  putBetween({{cell.rows.begin, part.rows.begin}, cell.columns},
             {{part.rows.end, cell.rows.end}, cell.columns}, /*axis=*/0);
  return tile;
}

LogicalResult Splitter::collect(Value view, Box box) {
  for (Operation *user : view.getUsers()) {
    if (isa<MmaOp, LoadOp, StoreOp>(user)) {
      uses.push_back({user, box});
      continue;
    }
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || !slice.getOffsets().empty() || !slice.getSizes().empty() ||
        !slice.getDropped().empty())
      return user->emitError("a part of an accumulator must be a range of rows "
                             "and columns that is known at compile time");
    Box part = box.getPart(slice.getStaticOffsets(), slice.getStaticSizes());
    if (failed(collect(slice, part)))
      return failure();
    slices.push_back(slice);
  }
  return success();
}

LogicalResult Splitter::cutRound(MmaOp mma, Box box) {
  auto cut = [&](std::set<int64_t> &cuts, Span span, int step,
                 StringRef unit) -> LogicalResult {
    cuts.insert({span.begin, span.end});
    if (span.begin % step == 0 && span.end % step == 0)
      return success();
    return mma.emitError() << "an MMA cannot add to " << unit << " "
                           << span.begin << ":" << span.end
                           << " of an accumulator; both ends must be "
                              "multiples of "
                           << step;
  };
  return failure(failed(cut(rowCuts, box.rows, mmaSyncM, "rows")) ||
                 failed(cut(columnCuts, box.columns, mmaSyncN, "columns")));
}

void Splitter::split(MmaOp mma, Box box) {
  ImplicitLocOpBuilder builder(mma.getLoc(), mma);
  Span k = {0, getPlainTileType(mma.getA()).getDimSize(1)};
  SmallVector<Span> columnSpans = findSpans(columnCuts, box.columns);
  if (columnSpans.size() > 1)
    addRemark(mma.getLoc(), "mma_split",
              llvm::formatv("this MMA becomes {0} narrower ones, which each "
                            "read operand a, because others add to only some "
                            "of its columns; have all add to the same slices",
                            columnSpans.size()));
  auto bParts = llvm::map_to_vector(columnSpans, [&](Span columns) {
    return take(builder, mma.getB(), {k, box.columns}, {k, columns});
  });
  for (Span rows : findSpans(rowCuts, box.rows)) {
    Value a = take(builder, mma.getA(), {box.rows, k}, {rows, k});
    for (auto [columns, b] : llvm::zip_equal(columnSpans, bParts)) {
      SmallVector<Value, 2> scales(mma.getScales());
      if (!scales.empty()) {
        Span blocks = {0, getPlainTileType(scales[0]).getDimSize(1)};
        scales = {
            take(builder, scales[0], {box.rows, blocks}, {rows, blocks}),
            take(builder, scales[1], {blocks, box.columns}, {blocks, columns})};
      }
      MmaOp::create(builder, a, b, cells.at({rows, columns}),
                    /*accumulate=*/Value(), scales, /*scale_columns=*/Value(),
                    /*atom=*/StringAttr(), mma.getUnsignedA(),
                    mma.getUnsignedB());
    }
  }
}

void Splitter::split(StoreOp store, Box box) {
  ImplicitLocOpBuilder builder(store.getLoc(), store);
  for (Span rows : findSpans(rowCuts, box.rows))
    for (Span columns : findSpans(columnCuts, box.columns)) {
      Box cell = {rows, columns};
      Box part = {rows.intersect(box.rows), columns.intersect(box.columns)};
      Value view = cells.at(cell);
      Value tile = take(builder, store.getValue(), box, part);
      StoreOp::create(builder, insert(builder, view, cell, tile, part), view);
    }
}

/// Replaces a tile that holds `box`. Its slices read only their own cells.
void Splitter::replace(ImplicitLocOpBuilder &builder, Value tile, Box box,
                       Loaded &loaded) {
  for (Operation *user : llvm::make_early_inc_range(tile.getUsers())) {
    auto extract = dyn_cast<ExtractOp>(user);
    if (!extract)
      continue;
    replace(builder, extract,
            box.getPart(extract.getOffsets(), extract.getType().getShape()),
            loaded);
    extract.erase();
  }
  if (tile.use_empty())
    return;

  SmallVector<Value> bands;
  for (Span rows : findSpans(rowCuts, box.rows)) {
    SmallVector<Value> parts;
    for (Span columns : findSpans(columnCuts, box.columns)) {
      Box cell = {rows, columns};
      Value view = cells.at(cell);
      Value &held = loaded[cell];
      if (!held)
        held = LoadOp::create(builder, getPlainTileType(view), view);
      parts.push_back(
          take(builder, held, cell,
               {rows.intersect(box.rows), columns.intersect(box.columns)}));
    }
    bands.push_back(join(builder, parts, /*axis=*/1));
  }
  tile.replaceAllUsesWith(join(builder, bands, /*axis=*/0));
}

LogicalResult Splitter::run() {
  ViewType type = accumulator.getType();
  Box whole = {{0, type.getShape()[0]}, {0, type.getShape()[1]}};
  if (failed(collect(accumulator, whole)))
    return failure();
  rowCuts = {0, whole.rows.end};
  columnCuts = {0, whole.columns.end};
  for (auto [op, box] : uses)
    if (auto mma = dyn_cast<MmaOp>(op); mma && failed(cutRound(mma, box)))
      return failure();

  ImplicitLocOpBuilder builder(accumulator.getLoc(), accumulator);
  for (Span rows : findSpans(rowCuts, whole.rows))
    for (Span columns : findSpans(columnCuts, whole.columns))
      cells[{rows, columns}] = AccumulatorOp::create(
          builder, type.withShape({rows.size(), columns.size()}));

  for (auto [op, box] : uses) {
    if (auto mma = dyn_cast<MmaOp>(op)) {
      split(mma, box);
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      split(store, box);
    } else {
      ImplicitLocOpBuilder at(op->getLoc(), op);
      Loaded loaded;
      replace(at, op->getResult(0), box, loaded);
    }
    op->erase();
  }
  for (SliceOp slice : slices)
    slice.erase();
  accumulator.erase();
  return success();
}

LogicalResult truchet::splitAccumulators(KernelOp kernel) {
  SmallVector<AccumulatorOp> sliced;
  kernel.walk([&](AccumulatorOp op) {
    if (llvm::any_of(op->getUsers(), llvm::IsaPred<SliceOp>))
      sliced.push_back(op);
  });
  for (AccumulatorOp op : sliced)
    if (failed(Splitter(op).run()))
      return failure();
  return success();
}
