//===- SplitReductions.cpp - Reductions that cross warps ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Shuffles reach only the lanes of a warp. The rest of a reduction is a store
// and a load, whose barriers truchet-place-waits adds as it does any others.
//
//===----------------------------------------------------------------------===//

#include "SplitReductions.h"

#include "truchet/Dialect/IR/TileLayout.h"

#include <map>
#include <numeric>

using namespace mlir;
using namespace truchet;

bool truchet::canCrossWarps(ReduceOp op, const Convergence &convergence) {
  return getScope(op) == Group::Role &&
         !op->getParentOfType<RoleOp>().getManual() &&
         !convergence.findDivergence(op, Group::Role);
}

/// The parts of `axis` that shuffles cannot reach, the longest step first.
static AxisLeaves getDistantLeaves(const TileLayout &layout, unsigned axis) {
  AxisLeaves distant;
  int64_t period = 1;
  for (const AxisLeaf &leaf : layout.getThreads()) {
    int64_t lanes = threadsPerWarp % period == 0
                        ? std::gcd(threadsPerWarp / period, leaf.extent)
                        : 1;
    if (leaf.axis == axis && leaf.step != 0 && lanes < leaf.extent)
      distant.push_back({leaf.extent / lanes, leaf.step * lanes, axis});
    period *= leaf.extent;
  }
  llvm::sort(distant, [](AxisLeaf a, AxisLeaf b) { return a.step > b.step; });
  return distant;
}

/// A scalar, if the layout has no axes.
static Type getTileType(const TileLayout &layout, Type element) {
  if (layout.getShape().empty())
    return element;
  return RankedTensorType::get(
      layout.getShape(), element,
      LayoutAttr::get(element.getContext(), layout.toLayout()));
}

/// The modes of a buffer in which the threads of `reader` take neighbouring
/// vectors, and so different banks. Its vectors are ones that `writer` has too.
static SmallVector<Layout> getScratchModes(const TileLayout &writer,
                                           const TileLayout &reader,
                                           Type element) {
  AxisLeaves order(reader.getThreads());
  llvm::append_range(order, reader.getValues());
  auto shared = llvm::find_if(
      llvm::drop_begin(order, reader.getThreads().size()), [&](AxisLeaf leaf) {
        return llvm::is_contained(writer.getValues(), leaf);
      });
  if (shared != order.end()) {
    int64_t width = std::gcd<int64_t>(shared->extent,
                                      128 / element.getIntOrFloatBitWidth());
    AxisLeaf vector = {width, shared->step, shared->axis};
    *shared = {shared->extent / width, shared->step * width, shared->axis};
    order.insert(order.begin(), vector);
  }

  SmallVector<std::map<int64_t, Layout>> byStep(reader.getShape().size());
  int64_t stride = 1;
  for (const AxisLeaf &leaf : order) {
    if (leaf.step == 0 || leaf.extent == 1)
      continue;
    byStep[leaf.axis].try_emplace(leaf.step, leaf.extent, stride);
    stride *= leaf.extent;
  }
  return llvm::map_to_vector(byStep, [](const auto &leaves) {
    auto modes = llvm::to_vector(llvm::make_second_range(leaves));
    return modes.empty() ? Layout(1, 1) : Layout::fromModes(modes);
  });
}

/// Shared memory of its own for each copy of `role`.
static Value makeScratch(ImplicitLocOpBuilder &builder, RoleOp role,
                         const TileLayout &writer, const TileLayout &reader,
                         Type element) {
  ArrayRef<int64_t> shape = reader.getShape();
  Coordinate whole(shape), sizes(shape), offsets(shape.size() + 1, 0);
  whole.insert(whole.begin(), role.getCopies());
  sizes.insert(sizes.begin(), 1);
  offsets.front() = ShapedType::kDynamic;
  SmallVector<Layout> modes = {
      Layout(role.getCopies(), ShapedType::getNumElements(shape))};
  llvm::append_range(modes, getScratchModes(writer, reader, element));

  ImplicitLocOpBuilder outside(builder.getLoc(), role);
  auto type = ViewType::get(role.getContext(), whole, element, Space::Shared);
  auto buffer = SharedOp::create(
      outside, type, "reduction.parts",
      LayoutAttr::get(role.getContext(), Layout::fromModes(modes)),
      /*swizzle=*/nullptr, /*offset=*/nullptr);
  buffer.setSwizzle(0);
  Value copy = CopyIdOp::create(builder);
  return SliceOp::create(builder, type.withShape(shape), buffer, copy,
                         ValueRange(), offsets, sizes, ArrayRef<int64_t>{0});
}

/// `tile` in another layout.
static Value exchange(ImplicitLocOpBuilder &builder, RoleOp role, Value tile,
                      const TileLayout &layout) {
  Type element = getElementTypeOrSelf(tile);
  // Memory holds no single bits.
  Type stored = element.isInteger(1) ? builder.getI32Type() : element;
  TileLayout before = getTileLayout(tile.getType());
  if (stored != element)
    tile = arith::ExtUIOp::create(builder, getTileType(before, stored), tile);
  Value scratch = makeScratch(builder, role, before, layout, stored);
  StoreOp::create(builder, tile, scratch);
  tile = LoadOp::create(builder, getTileType(layout, stored), scratch);
  if (stored == element)
    return tile;
  return arith::TruncIOp::create(builder, getTileType(layout, element), tile);
}

/// A new axis, which spare lanes divide if they all lie in one warp.
static TileLayout insertInWarp(const TileLayout &layout, unsigned axis,
                               int64_t extent) {
  TileLayout divided = layout.insertAxis(axis, extent);
  if (divided.getLaneBits(axis))
    return divided;
  return *layout.insertAxis(axis, 1).extend(divided.getShape());
}

static void split(ReduceOp op) {
  TileLayout layout = getTileLayout(op.getSource().getType());
  unsigned axis = op.getAxis();
  AxisLeaves distant = getDistantLeaves(layout, axis);
  if (distant.empty())
    return;

  // Each distant part becomes an axis, as does what lies between them.
  Coordinate shape(layout.getShape().take_front(axis));
  SmallVector<unsigned> near;
  auto addNear = [&](int64_t extent) {
    if (extent == 1)
      return;
    near.push_back(shape.size());
    shape.push_back(extent);
  };
  int64_t rest = layout.getShape()[axis];
  for (const AxisLeaf &leaf : distant) {
    addNear(rest / (leaf.extent * leaf.step));
    shape.push_back(leaf.extent);
    rest = leaf.step;
  }
  addNear(rest);
  llvm::append_range(shape, layout.getShape().drop_front(axis + 1));
  std::optional<TileLayout> reshaped = layout.reshape(shape);
  if (!reshaped)
    return;

  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type element = op.getSource().getType().getElementType();
  Value tile = ReshapeOp::create(builder, getTileType(*reshaped, element),
                                 op.getSource());
  auto reduce = [&](unsigned along) {
    TileLayout result = getTileLayout(tile.getType()).dropAxis(along);
    tile = ReduceOp::create(builder, getTileType(result, element), op.getKind(),
                            tile, along);
  };
  for (auto [done, along] : llvm::enumerate(near))
    reduce(along - done);

  // Each warp reads all the parts.
  TileLayout gathered = layout.dropAxis(axis);
  for (const AxisLeaf &leaf : llvm::reverse(distant))
    gathered = insertInWarp(gathered, axis, leaf.extent);
  tile = exchange(builder, op->getParentOfType<RoleOp>(), tile, gathered);
  for (size_t left = distant.size(); left != 0; --left)
    reduce(axis);
  op.replaceAllUsesWith(tile);
  op.erase();
}

void truchet::splitReductions(RoleOp role, const Convergence &convergence) {
  SmallVector<ReduceOp> ops;
  role.walk([&](ReduceOp op) {
    if (canCrossWarps(op, convergence))
      ops.push_back(op);
  });
  llvm::for_each(ops, split);
}
