//===- View.cpp - Where a view's elements lie -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/View.h"

#include "truchet/Dialect/IR/Counters.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Layout/Algebra.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

/// Deeper arithmetic is left opaque, which bounds the work on shared operands.
static constexpr unsigned maxArithmeticDepth = 8;

static LinearForm decompose(OpFoldResult index, unsigned depth) {
  LinearForm form;
  if (std::optional<int64_t> constant = getConstantIntValue(index)) {
    form.constant = *constant;
    return form;
  }
  auto value = cast<Value>(index);
  Operation *op = depth < maxArithmeticDepth ? value.getDefiningOp() : nullptr;
  if (auto uniform = dyn_cast_or_null<UniformOp>(op))
    return decompose(uniform.getValue(), depth);
  if (isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op)) {
    form = decompose(op->getOperand(0), depth + 1);
    form.add(decompose(op->getOperand(1), depth + 1),
             isa<arith::AddIOp>(op) ? 1 : -1);
    return form;
  }
  if (isa_and_nonnull<arith::MulIOp>(op))
    for (unsigned side : {0, 1})
      if (std::optional<int64_t> factor =
              getConstantIntValue(op->getOperand(side))) {
        form.add(decompose(op->getOperand(1 - side), depth + 1), *factor);
        return form;
      }
  form.terms.push_back({value, 1});
  return form;
}

LinearForm LinearForm::of(OpFoldResult value) { return decompose(value, 0); }

void LinearForm::add(const LinearForm &other, int64_t factor) {
  // Indices are i32, and wrap.
  auto multiplyAdd = [&](int64_t &sum, int64_t term) {
    sum = int32_t(uint64_t(sum) + uint64_t(term) * uint64_t(factor));
  };
  multiplyAdd(constant, other.constant);
  for (const auto &term : other.terms) {
    auto *same = llvm::find_if(
        terms, [&](const auto &own) { return own.first == term.first; });
    if (same == terms.end())
      same = &terms.emplace_back(term.first, 0);
    multiplyAdd(same->second, term.second);
    if (same->second == 0)
      terms.erase(same);
  }
}

int64_t LinearForm::getDivisor() const {
  int64_t divisor = std::abs(constant);
  for (auto [value, factor] : terms) {
    if (scf::ForOp loop = getCountedLoop(value))
      factor *= int32_t(std::gcd(of(loop.getLowerBound()).getDivisor(),
                                 of(loop.getStep()).getDivisor()));
    divisor = std::gcd(divisor, factor);
  }
  return divisor;
}

bool LinearForm::hasSameTerms(const LinearForm &other) const {
  return std::is_permutation(terms.begin(), terms.end(), other.terms.begin(),
                             other.terms.end());
}

std::optional<AxisLeaves>
ResolvedView::compose(ArrayRef<AxisLeaf> leaves) const {
  return composeByMode(modes, leaves);
}

Coordinate ResolvedView::getPosition(ArrayRef<int64_t> coordinate) const {
  return evaluateByMode(modes, coordinate, numAxes);
}

int64_t ResolvedView::getOriginDivisor(unsigned axis) const {
  int64_t divisor = 0, constant = 0;
  for (const auto &[index, mode] : offsets) {
    if (std::optional<int64_t> known = getConstantIntValue(index))
      constant += evaluate(mode, *known, numAxes)[axis];
    else
      divisor = std::gcd(
          divisor,
          getDivisorAlong(mode, axis, LinearForm::of(index).getDivisor()));
  }
  return std::gcd(divisor, constant);
}

std::optional<unsigned> ResolvedView::findModeAlong(unsigned axis) const {
  for (auto [index, mode] : llvm::enumerate(modes))
    if (!mode.empty() && mode.front().axis == axis && mode.front().step == 1)
      return index;
  return std::nullopt;
}

static KernelOp getKernel(BlockArgument argument) {
  return cast<KernelOp>(argument.getOwner()->getParentOp());
}

unsigned truchet::getTensorIndex(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return argument.getArgNumber();
  auto workspace = tensor.getDefiningOp<WorkspaceOp>();
  auto kernel = workspace->getParentOfType<KernelOp>();
  // The launches of one program share the workspaces that they name alike.
  llvm::SetVector<StringAttr> names;
  for (KernelOp launch : kernel->getBlock()->getOps<KernelOp>())
    for (WorkspaceOp op : launch.getOps<WorkspaceOp>())
      names.insert(op.getNameAttr());
  return kernel.getNumArguments() +
         (llvm::find(names, workspace.getNameAttr()) - names.begin());
}

std::optional<unsigned> truchet::getUnitStrideMode(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return getKernel(argument).getUnitStrideMode(argument.getArgNumber());
  return cast<ViewType>(tensor.getType()).getRank() - 1;
}

const ResolvedView::Restride *ResolvedView::findRestride(unsigned axis) const {
  for (const Restride &restride : llvm::reverse(restrides))
    if (axis >= restride.firstAxis)
      return &restride;
  return nullptr;
}

bool ResolvedView::isMerged(unsigned axis) const {
  for (const Restride &restride : restrides)
    for (AxisLeaf leaf : restride.merged)
      if (leaf.axis == axis && leaf.step != 0)
        return true;
  return false;
}

int64_t ResolvedView::getStaticExtent(unsigned axis) const {
  const Restride *restride = findRestride(axis);
  if (!restride)
    return root.getType().getShape()[axis];
  RestrideOp op = restride->op;
  return op.getType().getShape()[op.getFirst() + axis - restride->firstAxis];
}

std::optional<unsigned> ResolvedView::getUnitAxis() const {
  std::optional<unsigned> unit = getUnitStrideMode(root);
  for (auto [op, firstAxis, merged, isWhole] : restrides) {
    if (merged.front().axis != unit || merged.front().step != 1)
      continue;
    for (unsigned mode : llvm::seq<unsigned>(op.getSizes().size()))
      if (isOneInteger(getLeaves(op, mode).front().step) &&
          !isOneInteger(op.getSizes()[mode]))
        unit = firstAxis + mode;
  }
  return unit;
}

std::optional<unsigned> ResolvedView::findContiguousMode() const {
  if (root.getType().getSpace() != Space::Global)
    return findModeAlong(0);
  std::optional<unsigned> axis = getUnitAxis();
  return axis ? findModeAlong(*axis) : std::nullopt;
}

int64_t ResolvedView::getRootAlignment() const {
  if (ViewType type = root.getType(); root.getDefiningOp<WorkspaceOp>()) {
    int64_t row = type.getRank() == 1 ? 0 : type.getShape().back();
    return std::gcd(WorkspaceOp::alignment,
                    type.getBytes(ShapedType::isStatic(row) ? row : 1));
  }
  // A pattern keeps together only what its base says.
  if (auto buffer = root.getDefiningOp<SharedOp>();
      buffer && !buffer.getPattern().empty())
    return std::min(int64_t(1) << getSwizzleOf(buffer).base,
                    int64_t(tmaSharedAlignment));
  auto argument = dyn_cast<BlockArgument>(Value(root));
  return argument ? getKernel(argument).getAlignment(argument.getArgNumber())
                  : tmaSharedAlignment;
}

std::string ResolvedView::getName() const {
  if (auto workspace = root.getDefiningOp<WorkspaceOp>())
    return workspace.getName().str();
  if (auto buffer = root.getDefiningOp<SharedOp>())
    return buffer.getName().str();
  if (auto buffer = root.getDefiningOp<TensorMemoryOp>())
    return buffer.getName().str();
  if (auto argument = dyn_cast<BlockArgument>(Value(root)))
    return getKernel(argument).getArgumentName(argument.getArgNumber());
  return "accumulator";
}

/// Axis 0 counts lanes, and axis 1 elements along a lane.
static SmallVector<AxisLeaves, 3>
getTensorMemoryModes(ArrayRef<int64_t> shape) {
  int64_t columns = shape.back(), rows = shape[shape.size() - 2];
  int64_t blocks = std::max<int64_t>(rows / tensorLanes, 1);
  SmallVector<AxisLeaves, 3> modes = {{{columns, 1, 1}}};
  modes.push_back(
      rows < tensorLanes
          ? AxisLeaves{{rows / warpsPerWarpgroup, 1, 0},
                       {warpsPerWarpgroup, threadsPerWarp, 0}}
          : coalesce(AxisLeaves{{tensorLanes, 1, 0}, {blocks, columns, 1}}));
  int64_t step = columns * blocks;
  for (int64_t extent : llvm::reverse(shape.drop_back(2))) {
    modes.push_back({{extent, step, 1}});
    step *= extent;
  }
  std::reverse(modes.begin(), modes.end());
  return modes;
}

static ResolvedView resolveRoot(TypedValue<ViewType> root, bool physical) {
  ResolvedView view;
  view.root = root;
  if (physical && root.getType().getSpace() == Space::Tensor) {
    view.numAxes = 2;
    view.modes = getTensorMemoryModes(root.getType().getShape());
    view.modes[0][0].step += root.getType().getElementsIn(
        root.getDefiningOp<TensorMemoryOp>().getGap() * tensorColumnBytes);
    return view;
  }
  auto buffer = root.getDefiningOp<SharedOp>();
  if (physical && buffer) {
    view.numAxes = 1;
    Layout layout = buffer.getLayoutAttr().getValue();
    // A buffer with one mode may nest it in any way.
    SmallVector<Layout, 1> modes = {layout};
    if (root.getType().getRank() != 1)
      modes = layout.getModes();
    for (const Layout &mode : modes)
      view.modes.push_back(getAxisLeaves(coalesce(mode)));
    return view;
  }
  for (int64_t extent : root.getType().getShape())
    view.modes.push_back({{extent, 1, view.numAxes++}});
  return view;
}

/// The layout of `length` entries of `mode`, if that is the same at every
/// offset that `offset` may be.
static std::optional<AxisLeaves> slice(ArrayRef<AxisLeaf> mode,
                                       OpFoldResult offset, int64_t length) {
  if (mode.size() == 1)
    return AxisLeaves{{length, mode[0].step, mode[0].axis}};
  std::optional<int64_t> start = getConstantIntValue(offset);
  Progression starts =
      start ? Progression{*start, 0}
            : Progression{0, LinearForm::of(offset).getDivisor()};
  if (ShapedType::isDynamic(length) || !isAdditive(mode, starts, length))
    return std::nullopt;
  return llvm::expectedToOptional(Composer(mode).compose(Leaf{length, 1}));
}

/// Whether `mode` is still all of one of a tensor's modes, whose edge is known.
static bool isWholeMode(const ResolvedView &view, ArrayRef<AxisLeaf> mode) {
  if (view.root.getType().getSpace() != Space::Global || mode.size() != 1)
    return false;
  unsigned axis = mode[0].axis;
  return mode[0] == AxisLeaf{view.getStaticExtent(axis), 1, axis} &&
         view.getOriginDivisor(axis) == 0;
}

static bool isExtent(Value size, const ResolvedView &view, unsigned axis) {
  if (const ResolvedView::Restride *restride = view.findRestride(axis))
    return RestrideOp(restride->op).getSizes()[axis - restride->firstAxis] ==
           size;
  Value tensor = view.root;
  if (auto workspace = tensor.getDefiningOp<WorkspaceOp>())
    return workspace.getExtent(axis) == OpFoldResult(size);
  auto dim = size.getDefiningOp<DimOp>();
  return dim && dim.getTensor() == tensor && dim.getMode() == axis;
}

LogicalResult SliceOp::applyTo(ResolvedView &view) {
  SmallVector<AxisLeaves, 3> modes;
  for (auto [i, mode, offset, size, extent] :
       llvm::enumerate(view.modes, getMixedOffsets(), getMixedSizes(),
                       getSource().getType().getShape())) {
    std::optional<int64_t> start = getConstantIntValue(offset);
    int64_t length = getStaticSizes()[i];
    if (ShapedType::isStatic(extent) && ShapedType::isStatic(length) &&
        (start.value_or(0) < 0 || start.value_or(0) + length > extent) &&
        !isWholeMode(view, mode))
      return emitError() << "the slice " << start.value_or(0) << ":"
                         << start.value_or(0) + length << " of mode " << i
                         << " of '" << view.getName()
                         << "' lies outside its extent of " << extent;
    if (start != 0)
      view.offsets.push_back({offset, mode});

    std::optional<AxisLeaves> sliced = slice(mode, offset, length);
    if (!sliced)
      return emitError()
             << "this slice of mode " << i << " of '" << view.getName()
             << "' does not compose with its layout, which runs evenly for "
                "only "
             << mode[0].extent
             << " elements; keep the slice within one such run, or make its "
                "start and length multiples of that";
    if (ShapedType::isDynamic(length) &&
        !(start == 0 && isWholeMode(view, mode) &&
          isExtent(cast<Value>(size), view, mode[0].axis))) {
      if (mode[0].step != 1)
        return emitError() << "a slice of run-time length needs a mode that "
                              "takes every element, but mode "
                           << i << " steps by " << mode[0].step;
      auto isAlong = [&](AxisLeaf leaf) {
        return leaf.axis == mode[0].axis && leaf.step != 0 && leaf.extent != 1;
      };
      for (auto [j, other] : llvm::enumerate(view.modes))
        if (j != i && llvm::any_of(other, isAlong))
          return emitError()
                 << "mode " << i
                 << " cannot have an edge of its own, because mode " << j
                 << " runs along the same mode of '" << view.getName()
                 << "'; slice before composing, or in tiles that divide it";
      view.edges.push_back(
          {mode[0].axis, unsigned(view.offsets.size()), cast<Value>(size)});
    }
    if (!llvm::is_contained(getDropped(), int64_t(i)))
      modes.push_back(*sliced);
  }
  view.modes = std::move(modes);
  return success();
}

LogicalResult PermuteOp::applyTo(ResolvedView &view) {
  view.modes = llvm::map_to_vector<3>(
      getOrder(), [&](int64_t mode) { return view.modes[mode]; });
  return success();
}

LogicalResult ComposeOp::applyTo(ResolvedView &view) {
  auto *begin = view.modes.begin(), *end = view.modes.end();
  if (std::optional<ArrayRef<int64_t>> range = getModes())
    std::tie(begin, end) =
        std::pair(begin + range->front(), begin + range->back());
  AxisLeaves flat;
  for (const AxisLeaves &mode : llvm::make_range(begin, end))
    flat.append(mode);
  flat = coalesce(flat);
  SmallVector<AxisLeaves, 3> modes;
  Composer composer(flat);
  for (const Layout &mode : getLayout().getValue().getModes()) {
    AxisLeaves leaves;
    for (Leaf leaf : coalesce(mode).getLeaves()) {
      std::optional<AxisLeaves> runs =
          llvm::expectedToOptional(composer.compose(leaf));
      if (!runs)
        return emitError() << "layout " << getLayout().getValue().str()
                           << " does not compose with this view of '"
                           << view.getName()
                           << "', whose elements come in runs of "
                           << describeShape(llvm::map_to_vector(
                                  flat,
                                  [](AxisLeaf leaf) { return leaf.extent; }))
                           << "; " << leaf.extent << ":" << leaf.stride
                           << " must divide those runs evenly";
      leaves.append(*runs);
    }
    modes.push_back(leaves.size() == 1 ? leaves : coalesce(leaves));
  }
  view.modes.insert(view.modes.erase(begin, end), modes.begin(), modes.end());
  return success();
}

LogicalResult RestrideOp::applyTo(ResolvedView &view) {
  ResolvedView::Restride restride{*this, view.numAxes, {}, /*isWhole=*/true};
  auto *begin = view.modes.begin() + getFirst();
  auto *end = begin + getMerged().size();
  for (const AxisLeaves &mode : llvm::make_range(begin, end)) {
    // Another mode along the axis could move the new ones beyond the tensor.
    auto runsAlongside = [&](const AxisLeaves &other) {
      return &other != &mode && llvm::any_of(other, [&](AxisLeaf leaf) {
        return leaf.axis == mode[0].axis && leaf.step != 0 && leaf.extent != 1;
      });
    };
    auto isNested = [&](unsigned axis) {
      const ResolvedView::Restride *earlier = view.findRestride(axis);
      return earlier &&
             RestrideOp(earlier->op).getDepths()[axis - earlier->firstAxis] > 1;
    };
    if (mode.size() != 1 || mode[0].step == 0 || isNested(mode[0].axis) ||
        llvm::any_of(view.modes, runsAlongside))
      return emitError() << "this view of '" << view.getName()
                         << "' comes from a layout or a reshape that run-time "
                            "extents or strides cannot be added to; get there "
                            "from the tensor in one step";
    restride.merged.push_back(mode[0]);
    restride.isWhole &= isWholeMode(view, mode) &&
                        llvm::none_of(view.edges, [&](const auto &edge) {
                          return edge.axis == mode[0].axis;
                        });
  }
  SmallVector<AxisLeaves, 3> modes;
  for (int64_t extent :
       getType().getShape().slice(getFirst(), getSizes().size()))
    modes.push_back({{extent, 1, view.numAxes++}});
  view.modes.insert(view.modes.erase(begin, end), modes.begin(), modes.end());
  view.restrides.push_back(std::move(restride));
  return success();
}

LogicalResult GuardOp::applyTo(ResolvedView &view) {
  view.guards.push_back(*this);
  return success();
}

LogicalResult FieldOp::applyTo(ResolvedView &view) {
  view.stage = getStage();
  view.offsets.push_back({view.stage, view.modes.front()});
  view.modes.erase(view.modes.begin());
  return success();
}

LogicalResult PeerOp::applyTo(ResolvedView &view) {
  if (view.peer)
    return emitError() << "this view of '" << view.getName()
                       << "' is in another CTA already";
  view.peer = *this;
  return success();
}

LogicalResult StripeOp::applyTo(ResolvedView &view) {
  if (view.modes.front().size() != 1 || view.modes.front().front().step != 1)
    return emitError() << "stripes need consecutive elements of '"
                       << view.getName() << "'";
  unsigned axis = view.modes.front().front().axis;
  int64_t step = getSource().getType().getShape().front();
  view.modes.clear();
  for (int64_t extent : getType().getShape())
    view.modes.push_back({{extent, step /= extent, axis}});
  view.striped = true;
  return success();
}

LogicalResult TakeOp::applyTo(ResolvedView &view) {
  view.take = *this;
  view.taken = view.modes.front();
  view.modes.erase(view.modes.begin());
  auto isAlong = [&](AxisLeaf leaf) {
    return leaf.axis == view.taken.front().axis;
  };
  if (view.root.getType().getSpace() == Space::Global &&
      (view.taken.size() != 1 || view.taken.front().step != 1 ||
       llvm::any_of(view.modes,
                    [&](auto &mode) { return llvm::any_of(mode, isAlong); })))
    return emitError() << "a tile can index only a plain mode of '"
                       << view.getName()
                       << "'; compute the indices rather than composing";
  for (int64_t extent : llvm::reverse(getIndices().getType().getShape()))
    view.modes.insert(view.modes.begin(), {{extent, 0, 0}});
  return success();
}

static FailureOr<ResolvedView> resolve(Value value, bool physical) {
  SmallVector<ViewOpInterface> path;
  while (auto op = value.getDefiningOp<ViewOpInterface>()) {
    path.push_back(op);
    value = op.getViewSource();
  }
  Operation *owner = value.getDefiningOp();
  if (owner ? !owner->hasTrait<Storage>()
            : !isa<KernelOp>(value.getParentBlock()->getParentOp()))
    return emitError(value.getLoc())
           << "a view cannot be chosen or carried by control flow; carry an "
              "index and slice by it instead";
  if (auto buffer = dyn_cast_or_null<SharedOp>(owner))
    if (physical && !buffer.getLayoutAttr())
      return buffer.emitError() << "'" << buffer.getName()
                                << "' has no layout yet; run "
                                   "truchet-choose-swizzles first";

  ResolvedView view = resolveRoot(cast<TypedValue<ViewType>>(value), physical);
  for (ViewOpInterface op : llvm::reverse(path)) {
    if (view.take || view.striped)
      return op.emitError()
             << (view.take ? "a view that a tile indexes" : "a striped view")
             << " has no parts; load or store it whole";
    if (failed(op.applyTo(view)))
      return failure();
  }
  return view;
}

bool truchet::isWholeBuffer(Value view) {
  Operation *op = view.getDefiningOp();
  if (!op || !op->hasTrait<Storage>())
    return false;
  Space space = cast<ViewType>(view.getType()).getSpace();
  return space == Space::Shared || space == Space::Tensor;
}

FailureOr<ResolvedView> ResolvedView::getLogical(Value view) {
  return resolve(view, /*physical=*/false);
}

FailureOr<ResolvedView> ResolvedView::getPhysical(Value view) {
  return resolve(view, /*physical=*/true);
}
