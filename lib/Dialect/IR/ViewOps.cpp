//===- ViewOps.cpp - Storage and its views --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/View.h"
#include "truchet/Dialect/IR/WarpMma.h"
#include "truchet/Layout/Swizzle.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

/// Whether each stride clears all that the smaller ones reach.
static bool isPlainlyInjective(const Layout &layout) {
  SmallVector<Leaf> leaves = layout.getLeaves();
  llvm::erase_if(leaves, [](Leaf leaf) { return leaf.extent == 1; });
  llvm::sort(leaves, [](Leaf a, Leaf b) { return a.stride < b.stride; });
  int64_t reached = 0;
  for (Leaf leaf : leaves) {
    if (leaf.stride <= reached)
      return false;
    reached += (leaf.extent - 1) * leaf.stride;
  }
  return true;
}

static SmallVector<int64_t> getModeSizes(const Layout &layout) {
  return llvm::map_to_vector(layout.getModes(),
                             [](const Layout &mode) { return mode.size(); });
}

LogicalResult SharedOp::verify() {
  if (getType().getRank() == 0)
    return emitError() << "buffer '" << getName()
                       << "' needs at least one mode";
  if (getSwizzle() && !isValidSwizzleWidth(*getSwizzle()))
    return emitError() << "a swizzle is 0, 32, 64 or 128 bytes wide, not "
                       << int64_t(*getSwizzle());
  if (ArrayRef<int64_t> pattern = getPattern(); !pattern.empty()) {
    if (pattern.size() != 3 || getSwizzle().value_or(0) != 0 ||
        !getLayoutAttr())
      return emitOpError() << "takes a pattern of three numbers, with a layout "
                              "and without a swizzle";
    llvm::Expected<Swizzle> swizzle =
        Swizzle::get(pattern[0], pattern[1], pattern[2]);
    if (!swizzle)
      return emitError() << llvm::toString(swizzle.takeError());
    if ((int64_t(CHAR_BIT) << std::min(swizzle->base, 8)) <
        getType().getElementBits())
      return emitError() << "the swizzle of '" << getName()
                         << "' would move parts of elements";
    if (!llvm::isInt<28>(swizzle->getPeriod()))
      return emitError() << "the swizzle of '" << getName()
                         << "' reaches beyond shared memory";
  }
  if (!getLayoutAttr())
    return success();
  Layout layout = getLayoutAttr().getValue();
  SmallVector<int64_t> sizes = getModeSizes(layout);
  if (getType().getRank() == 1)
    sizes = {layout.size()};
  if (ArrayRef(sizes) != getType().getShape())
    return emitError() << "layout " << layout.str() << " has shape "
                       << describeShape(sizes) << ", but buffer '" << getName()
                       << "' has shape " << describeShape(getType().getShape());
  if (!isPlainlyInjective(layout) || !llvm::isInt<28>(layout.cosize()))
    return emitError() << "layout " << layout.str()
                       << " must give each element of '" << getName()
                       << "' an offset of its own within shared memory";
  return success();
}

/// The type of a view op's source, or null after an error.
static ViewType getSourceType(std::optional<Location> location, Value source) {
  auto type = dyn_cast<ViewType>(source.getType());
  if (type && type.getSpace() != Space::Accumulator)
    return type;
  (void)emitOptionalError(location, "only memory has views, not ",
                          source.getType());
  return {};
}

SmallVector<OpFoldResult> SliceOp::getMixedOffsets() {
  return getMixedValues(getStaticOffsets(), getOffsets(), getContext());
}

SmallVector<OpFoldResult> SliceOp::getMixedSizes() {
  return getMixedValues(getStaticSizes(), getSizes(), getContext());
}

LogicalResult SliceOp::inferReturnTypes(MLIRContext *context,
                                        std::optional<Location> location,
                                        Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  // An accumulator has slices, though no other views.
  auto source = dyn_cast<ViewType>(op.getSource().getType());
  if (!source)
    return emitOptionalError(location, "only memory has views, not ",
                             op.getSource().getType());
  ArrayRef<int64_t> offsets = op.getStaticOffsets(),
                    sizes = op.getStaticSizes();
  size_t rank = source.getRank();
  if (offsets.size() != rank || sizes.size() != rank)
    return emitOptionalError(location, "a view of shape ",
                             describeShape(source.getShape()), " takes ", rank,
                             " offsets and sizes, not ", offsets.size(),
                             " and ", sizes.size());
  if (size_t(llvm::count_if(offsets, ShapedType::isDynamic)) !=
          op.getOffsets().size() ||
      size_t(llvm::count_if(sizes, ShapedType::isDynamic)) !=
          op.getSizes().size())
    return emitOptionalError(location,
                             "each run-time offset and size needs an operand");
  for (int64_t offset : offsets)
    if (ShapedType::isStatic(offset) && !llvm::isInt<32>(offset))
      return emitOptionalError(location, "offset ", offset,
                               " does not fit in 32 bits");
  ArrayRef<int64_t> dropped;
  if (op.getDroppedAttr())
    dropped = op.getDropped();
  for (int64_t mode : dropped)
    if (mode < 0 || size_t(mode) >= rank || sizes[mode] != 1)
      return emitOptionalError(location, "mode ", mode,
                               " cannot be dropped from a slice of shape ",
                               describeShape(sizes));

  SmallVector<int64_t> shape;
  for (auto [mode, size] : llvm::enumerate(sizes))
    if (!llvm::is_contained(dropped, int64_t(mode)))
      shape.push_back(size);
  Type type = ViewType::getChecked(
      [&] {
        return mlir::emitError(location.value_or(op.getSource().getLoc()));
      },
      context, ArrayRef(shape), source.getElementType(), source.getSpace());
  types.push_back(type);
  return success(type != nullptr);
}

LogicalResult PermuteOp::inferReturnTypes(MLIRContext *,
                                          std::optional<Location> location,
                                          Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  ViewType source = getSourceType(location, op.getSource());
  if (!source)
    return failure();
  if (!isOrderOf(op.getOrder(), source.getRank()))
    return emitOptionalError(location, describeShape(op.getOrder()),
                             " is not an order of the view's ",
                             source.getRank(), " modes");
  types.push_back(
      source.withShape(applyPermutation(source.getShape(), op.getOrder())));
  return success();
}

LogicalResult ComposeOp::inferReturnTypes(MLIRContext *context,
                                          std::optional<Location> location,
                                          Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  ViewType source = getSourceType(location, op.getSource());
  if (!source)
    return failure();
  int64_t begin = 0, end = source.getRank();
  if (std::optional<ArrayRef<int64_t>> range = op.getModes()) {
    if (range->size() != 2 || range->front() < 0 ||
        range->front() > range->back() || range->back() > end)
      return emitOptionalError(location, describeShape(*range),
                               " is not a range of the view's ", end, " modes");
    begin = range->front();
    end = range->back();
  }
  ArrayRef<int64_t> replaced = source.getShape().slice(begin, end - begin);
  if (!ShapedType::isStaticShape(replaced))
    return emitOptionalError(
        location, "a view of shape ", describeShape(source.getShape()),
        " must be tiled or sliced to a static shape before "
        "it is composed with a layout");
  Layout layout = op.getLayout().getValue();
  int64_t size = ShapedType::getNumElements(replaced);
  if (layout.cosize() > size || llvm::any_of(layout.getLeaves(), [](Leaf leaf) {
        return leaf.stride < 0;
      }))
    return emitOptionalError(
        location, "layout ", layout.str(), " reaches outside the ", size,
        " elements of a view of shape ", describeShape(source.getShape()));
  SmallVector<int64_t> shape(source.getShape().take_front(begin));
  shape.append(getModeSizes(layout));
  llvm::append_range(shape, source.getShape().drop_front(end));
  Type type = ViewType::getChecked(
      [&] {
        return mlir::emitError(location.value_or(op.getSource().getLoc()));
      },
      context, ArrayRef(shape), source.getElementType(), source.getSpace());
  types.push_back(type);
  return success(type != nullptr);
}

LogicalResult RestrideOp::verify() {
  size_t numLeaves = 0;
  for (int64_t depth : getDepths()) {
    if (depth < 1)
      return emitOpError() << "needs at least one leaf in each mode";
    numLeaves += depth;
  }
  if (getDepths().size() != getSizes().size() ||
      getSteps().size() != numLeaves ||
      getRadices().size() != numLeaves - getSizes().size())
    return emitOpError() << "needs a depth for each new mode, a step for each "
                            "leaf, and a radix for each leaf but a mode's last";
  ViewType source = getSource().getType();
  ArrayRef<int64_t> from = source.getShape(), to = getType().getShape();
  size_t end = getFirst() + getMerged().size();
  if (getMerged().empty() || getSizes().empty() || end > from.size() ||
      to.size() + getMerged().size() != from.size() + getSizes().size() ||
      from.take_front(getFirst()) != to.take_front(getFirst()) ||
      from.drop_front(end) != to.take_back(from.size() - end) ||
      getType() != source.withShape(to))
    return emitOpError() << "cannot turn " << source << " into " << getType()
                         << " by replacing " << getMerged().size()
                         << " modes at " << getFirst() << " with "
                         << getSizes().size();
  for (auto [extent, size] : llvm::zip(to.drop_front(getFirst()), getSizes()))
    if (ShapedType::isStatic(extent) && getConstantIntValue(size) != extent)
      return emitOpError() << "needs a constant for the static extent "
                           << extent;
  return success();
}

SmallVector<RunTimeLeaf, 2> truchet::getLeaves(RestrideOp op, unsigned mode) {
  int64_t first = llvm::sum_of(op.getDepths().take_front(mode));
  int64_t last = first + op.getDepths()[mode] - 1;
  SmallVector<RunTimeLeaf, 2> leaves;
  for (int64_t leaf : llvm::seq(first, last))
    leaves.push_back({op.getRadices()[leaf - mode], op.getSteps()[leaf]});
  leaves.push_back({Value(), op.getSteps()[last]});
  return leaves;
}

LogicalResult PrefetchOp::verify() {
  if (!getSource().getType().isStatic())
    return emitError() << "a view of shape "
                       << describeShape(getSource().getType().getShape())
                       << " has run-time extents; tile or slice it first";
  FailureOr<ResolvedView> view = ResolvedView::getLogical(getSource());
  if (failed(view))
    return failure();
  if (view->take)
    return emitError() << "a view that a tile indexes cannot be prefetched; "
                          "index it by scalars";
  return success();
}

/// Checks that `tensor` is an argument or a workspace, and has all the `modes`.
static LogicalResult verifyTensor(Operation *op, TypedValue<ViewType> tensor,
                                  ArrayRef<int64_t> modes) {
  if ((tensor.getDefiningOp() && !tensor.getDefiningOp<WorkspaceOp>()) ||
      !isa<KernelOp>(tensor.getParentBlock()->getParentOp()))
    return op->emitOpError()
           << "takes one of the kernel's arguments or workspaces";
  for (int64_t mode : modes)
    if (mode < 0 || mode >= tensor.getType().getRank())
      return op->emitError() << "a tensor of shape "
                             << describeShape(tensor.getType().getShape())
                             << " has no mode " << mode;
  return success();
}

LogicalResult DimOp::verify() {
  return verifyTensor(*this, getTensor(), int64_t(getMode()));
}

LogicalResult StrideOp::verify() {
  return verifyTensor(*this, getTensor(), int64_t(getMode()));
}

LogicalResult AddressOp::verify() {
  return verifyTensor(*this, getTensor(), {});
}

LogicalResult TensorMapOp::verify() {
  int64_t rank = getTensor().getType().getRank();
  SmallVector<int64_t> modes(getModes());
  for (int64_t mode : llvm::seq(getSliding() ? rank : 0))
    if (!llvm::is_contained(modes, mode))
      modes.push_back(mode);
  if (getRecipe() && (!getModes().empty() || getBox().empty()))
    return emitOpError() << "needs a box and no modes beside its recipe";
  if (!getRecipe() && (!isOrderOf(modes, rank) || getBox().empty() ||
                       getBox().size() != getModes().size()))
    return emitOpError() << "needs each of the tensor's " << rank
                         << " modes once and a box extent for each, not "
                         << describeShape(getModes()) << " and "
                         << describeShape(getBox());
  if (!isValidSwizzleWidth(getSwizzle()))
    return emitError() << "a swizzle is 0, 32, 64 or 128 bytes wide, not "
                       << int64_t(getSwizzle());
  return verifyTensor(*this, getTensor(), {});
}

LogicalResult TakeOp::inferReturnTypes(MLIRContext *,
                                       std::optional<Location> location,
                                       Adaptor op,
                                       SmallVectorImpl<Type> &types) {
  auto source = dyn_cast<ViewType>(op.getSource().getType());
  auto indices = dyn_cast<RankedTensorType>(op.getIndices().getType());
  if (!source || !indices || source.getRank() == 0 ||
      !llvm::is_contained({Space::Global, Space::Shared}, source.getSpace()))
    return emitOptionalError(
        location, "a tile can index only a mode of global or shared memory");
  SmallVector<int64_t> shape(indices.getShape());
  llvm::append_range(shape, source.getShape().drop_front());
  types.push_back(source.withShape(shape));
  return success();
}

LogicalResult WorkspaceOp::verify() {
  if (failed(verifyHostType(*this, (*this)->getAttr(hostTypeAttr), getType())))
    return failure();
  if (int64_t(getExtents().size()) !=
      llvm::count(getType().getShape(), ShapedType::kDynamic))
    return emitOpError() << "needs one operand for each run-time extent of "
                         << describeShape(getType().getShape());
  if (getType().getRank() == 0)
    return emitError() << "workspace '" << getName()
                       << "' needs at least one mode";
  for (WorkspaceOp other : (*this)->getBlock()->getOps<WorkspaceOp>())
    if (other != *this && other.getName() == getName())
      return emitError() << "two workspaces are named '" << getName() << "'";
  return success();
}

OpFoldResult WorkspaceOp::getExtent(unsigned mode) {
  ArrayRef<int64_t> shape = getType().getShape();
  if (ShapedType::isStatic(shape[mode]))
    return Builder(getContext()).getI32IntegerAttr(shape[mode]);
  return getExtents()[llvm::count(shape.take_front(mode),
                                  ShapedType::kDynamic)];
}

LogicalResult PeerOp::verify() {
  int64_t extent = (*this)->getParentOfType<KernelOp>().getCluster()[getAxis()];
  std::optional<int64_t> position = getConstantIntValue(getPosition());
  if (position && (*position < 0 || *position >= extent))
    return emitError() << "the cluster has " << extent << " CTAs along axis "
                       << getAxis() << ", so none is at " << *position;
  return success();
}

LogicalResult StripeOp::verify() {
  ViewType source = getSource().getType();
  if (!getType().isStatic() || source.getRank() != 1 ||
      source.getShape()[0] != ShapedType::getNumElements(getType().getShape()))
    return emitError() << "stripes for a tile of shape "
                       << describeShape(getType().getShape())
                       << " need a view of one mode and as many elements, not "
                       << describeShape(source.getShape());
  if (getType() != source.withShape(getType().getShape()) ||
      !llvm::is_contained({Space::Global, Space::Shared}, source.getSpace()))
    return emitError() << "only global and shared memory can be striped, and "
                          "the elements keep their type";
  return success();
}
