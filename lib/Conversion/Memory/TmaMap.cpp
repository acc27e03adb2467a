//===- TmaMap.cpp - The dimensions of a tensor map ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TmaMap.h"

#include "Memory/Edges.h"
#include "truchet/Dialect/Analysis/HostExpression.h"
#include "truchet/Dialect/Analysis/IntegerFacts.h"
#include "truchet/Dialect/Analysis/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace truchet;
using llvm::Error;
using Dimension = TmaMap::Dimension;
using Kind = Dimension::Kind;
using Query = TmaMap::Query;

//===----------------------------------------------------------------------===//
// Dividing an axis
//===----------------------------------------------------------------------===//

/// Whether the part of a position that is less than `unit` stays so, when it
/// starts at a multiple of `divisor` and `leaves` add to it.
static bool staysBelow(int64_t unit, int64_t divisor, ArrayRef<AxisLeaf> leaves,
                       unsigned axis) {
  int64_t room = std::gcd(divisor, unit);
  for (AxisLeaf leaf : leaves) {
    if (leaf.axis != axis || leaf.step % unit == 0)
      continue;
    if (ShapedType::isDynamic(leaf.extent))
      return false;
    room -= (leaf.extent - 1) * leaf.step;
  }
  return room > 0;
}

/// Divides the position at which each box starts.
static int64_t getStartDivisor(const Query &query, unsigned axis) {
  int64_t divisor = query.view.getOriginDivisor(axis);
  for (AxisLeaf move : query.moves)
    if (move.axis == axis)
      divisor = std::gcd(divisor, move.step);
  return divisor;
}

namespace {
/// The result of a composition on the way to a view, which lies within it.
struct Composed {
  ResolvedView view;
  /// Those of all its modes.
  AxisLeaves leaves;
};
} // namespace

static SmallVector<Composed, 0> findCompositions(Value path, unsigned axis) {
  SmallVector<Composed, 0> found;
  while (auto op = path ? path.getDefiningOp<ViewOpInterface>() : nullptr) {
    if (isa<ComposeOp>(op)) {
      Composed composed{*ResolvedView::getLogical(path)};
      for (const AxisLeaves &mode : composed.view.modes)
        composed.leaves.append(mode);
      if (axis < composed.view.numAxes)
        found.push_back(std::move(composed));
    }
    path = op.getViewSource();
  }
  return found;
}

/// Whether no box runs over a multiple of `unit` by a smaller step.
static bool neverCarries(const Query &query, unsigned axis, int64_t unit) {
  return staysBelow(unit, getStartDivisor(query, axis), query.box, axis) ||
         llvm::any_of(
             findCompositions(query.path, axis), [&](const Composed &composed) {
               return staysBelow(unit, composed.view.getOriginDivisor(axis),
                                 composed.leaves, axis);
             });
}

/// Whether a composed view lies within the static extent of `axis`, and none of
/// its modes spans that, which would let a slice overhang.
static bool liesInside(const Composed &composed, unsigned axis) {
  const ResolvedView &view = composed.view;
  int64_t extent = view.getStaticExtent(axis), last = 0;
  if (ShapedType::isDynamic(extent))
    return false;
  for (const auto &[index, mode] : view.offsets) {
    std::optional<int64_t> known = getConstantIntValue(index);
    if (!known &&
        llvm::none_of(mode, [&](AxisLeaf leaf) { return leaf.axis == axis; }))
      continue;
    if (known.value_or(-1) < 0)
      return false;
    last += evaluate(mode, *known, view.numAxes)[axis];
  }
  for (AxisLeaf leaf : composed.leaves) {
    if (leaf.axis != axis)
      continue;
    if (ShapedType::isDynamic(leaf.extent) || leaf.extent * leaf.step == extent)
      return false;
    last += (leaf.extent - 1) * leaf.step;
  }
  return last < extent;
}

static bool mayBeCut(const Query &query, unsigned axis) {
  return hasEdge(query.view, axis) ||
         llvm::none_of(findCompositions(query.path, axis),
                       [&](const Composed &composed) {
                         return liesInside(composed, axis);
                       });
}

/// Where the leaves of a nested axis start, as far as that is known.
static SmallVector<int64_t> getStaticPeriods(ArrayRef<RunTimeLeaf> leaves) {
  SmallVector<int64_t> periods = {1};
  for (RunTimeLeaf leaf : leaves) {
    std::optional<int64_t> radix =
        leaf.extent ? getConstantIntValue(leaf.extent) : std::nullopt;
    if (!radix)
      break;
    periods.push_back(periods.back() * *radix);
  }
  return periods;
}

static bool isKnownMultiple(const ResolvedView &view, unsigned axis,
                            int64_t unit) {
  if (int64_t extent = view.getStaticExtent(axis); ShapedType::isStatic(extent))
    return extent % unit == 0;
  Sketch sketch(view.root.getLoc());
  Value extent = buildExtent(sketch.builder, view, axis);
  auto kernel = Value(view.root).getParentRegion()->getParentOfType<KernelOp>();
  return IntegerFacts(kernel).getDivisor(extent) % unit == 0;
}

/// The units of the digits of `axis`, in order, if digits can serve.
static std::optional<SmallVector<int64_t>> findUnits(const Query &query,
                                                     unsigned axis) {
  SmallVector<RunTimeLeaf, 2> leaves = getGivenLeaves(query.view, axis);
  SmallVector<int64_t> periods = getStaticPeriods(leaves), units;
  int64_t span = 1;
  for (AxisLeaf leaf : query.box) {
    if (leaf.axis != axis || leaf.step == 0)
      continue;
    if (llvm::is_contained(units, leaf.step))
      return std::nullopt;
    units.push_back(leaf.step);
    span = std::max(span, leaf.step * leaf.extent);
  }
  units.append(periods);
  llvm::sort(units);
  units.erase(llvm::unique(units), units.end());
  for (auto [lower, upper] : llvm::zip(units, llvm::drop_begin(units)))
    if (upper % lower != 0 || !neverCarries(query, axis, upper))
      return std::nullopt;
  if (hasEdge(query.view, axis))
    return std::nullopt;

  // The launch checks that a run-time radix is a multiple of the span.
  if (periods.size() < leaves.size())
    return staysBelow(span, getStartDivisor(query, axis), query.box, axis)
               ? std::optional(units)
               : std::nullopt;
  bool isDynamic = ShapedType::isDynamic(query.view.getStaticExtent(axis));
  if (units.back() == periods.back() || (isDynamic && query.mayRequire) ||
      isKnownMultiple(query.view, axis, units.back()))
    return units;
  return std::nullopt;
}

/// Turns the box's dimensions along `axis` into digits, and adds the others.
static void addDigits(const Query &query, unsigned axis,
                      ArrayRef<int64_t> units, TmaMap &map) {
  SmallVector<RunTimeLeaf, 2> leaves = getGivenLeaves(query.view, axis);
  SmallVector<int64_t> periods = getStaticPeriods(leaves);
  SmallVector<Dimension *> inBox(units.size(), nullptr);
  SmallVector<Dimension> others;
  for (Dimension &dimension : map.dimensions)
    if (dimension.axis == axis && dimension.step != 0)
      inBox[llvm::find(units, dimension.step) - units.begin()] = &dimension;
  for (auto [index, unit] : llvm::enumerate(units)) {
    unsigned leaf = llvm::upper_bound(periods, unit) - periods.begin() - 1;
    Dimension digit{Kind::Digit, axis, inBox[index] ? inBox[index]->box : 1,
                    unit / periods[leaf], leaf};
    bool isAlwaysZero = index == 0 && units.size() > 1 &&
                        getStartDivisor(query, axis) % units[1] == 0;
    if (inBox[index])
      *inBox[index] = digit;
    else if (!isAlwaysZero)
      others.push_back(digit);
  }
  for (size_t leaf = periods.size(); leaf < leaves.size(); ++leaf)
    others.push_back({Kind::Digit, axis, 1, 1, unsigned(leaf)});
  map.dimensions.append(others);
}

/// An axis that a restride has merged only says where the new ones start.
static Error addMergedAxis(const ResolvedView &view, unsigned axis,
                           TmaMap &map) {
  int64_t start = view.getOriginDivisor(axis);
  if (start == 0)
    return Error::success();
  ViewType type = view.root.getType();
  int64_t unit = type.getElementsIn(tmaGlobalAlignment);
  int64_t aligned = std::gcd(start, unit) * getStrideDivisor(view, axis);
  if (aligned % unit != 0)
    return refuseTma("it starts at a multiple of only {0} bytes; make that {1}",
                     type.getBytes(aligned), tmaGlobalAlignment);
  map.dimensions.push_back({Kind::Folded, axis, 1});
  return Error::success();
}

/// Says what each dimension of the box along `axis` is, and adds any others.
static Error addAxis(const Query &query, unsigned axis, TmaMap &map) {
  if (query.view.isMerged(axis))
    return addMergedAxis(query.view, axis, map);
  SmallVector<Dimension *> along;
  for (Dimension &dimension : map.dimensions)
    if (dimension.axis == axis && dimension.step != 0)
      along.push_back(&dimension);
  auto *start = llvm::find_if(
      along, [](const Dimension *dimension) { return dimension->step == 1; });
  bool isNested = getGivenLeaves(query.view, axis).size() > 1;
  bool isDivided = along.size() > size_t(start != along.end());

  if (isNested || isDivided) {
    if (std::optional<SmallVector<int64_t>> units = findUnits(query, axis)) {
      addDigits(query, axis, *units, map);
      return Error::success();
    }
    if (isNested)
      return refuseTma("a box would run from one leaf of its layout into the "
                       "next; copy whole tiles that divide the leaves");
  }
  Dimension &first =
      start != along.end()
          ? **start
          : map.dimensions.emplace_back(Dimension{Kind::Whole, axis, 1});
  first.kind = isDivided ? Kind::Start : Kind::Whole;
  first.mayBeCut = isDivided && mayBeCut(query, axis);
  return Error::success();
}

const Dimension *TmaMap::findNextDigit(const Dimension &digit) const {
  auto getPlace = [](const Dimension &each) {
    return std::pair(each.leaf, each.step);
  };
  const Dimension *next = nullptr;
  for (const Dimension &other : dimensions)
    if (other.kind == Kind::Digit && other.axis == digit.axis &&
        getPlace(other) > getPlace(digit) &&
        (!next || getPlace(other) < getPlace(*next)))
      next = &other;
  return next;
}

Value TmaMap::buildUnit(ImplicitLocOpBuilder &builder, const ResolvedView &view,
                        const Dimension &digit) {
  Value unit = arith::ConstantIntOp::create(builder, digit.step, 32);
  SmallVector<RunTimeLeaf, 2> leaves = getGivenLeaves(view, digit.axis);
  for (RunTimeLeaf lower : ArrayRef(leaves).take_front(digit.leaf))
    unit = builder.createOrFold<arith::MulIOp>(lower.extent, unit);
  return unit;
}

bool TmaMap::needsInside() const {
  return llvm::any_of(dimensions, [](const Dimension &dimension) {
    return dimension.mayBeCut;
  });
}

//===----------------------------------------------------------------------===//
// Edges
//===----------------------------------------------------------------------===//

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

/// A row's end cannot slide, since distances are multiples of 16 bytes.
static Error cutRow(const Query &query, TmaMap &map) {
  const Dimension &row = map.dimensions.front();
  if (row.kind != Kind::Whole || !hasEdge(query.view, row.axis))
    return Error::success();
  map.rowLength = getStaticEnd(query.view, row.axis);
  if (!map.rowLength)
    return refuseTma(
        "along the contiguous mode it is sliced at run time, where "
        "TMA knows of no edge; slice that mode by constants");
  ViewType type = query.view.root.getType();
  if (*map.rowLength * type.getElementBits() % CHAR_BIT != 0)
    return refuseTma(
        "its rows end inside a byte; end the slice at an even element");
  if (query.isStore && *map.rowLength % type.getElementsIn(tmaGlobalAlignment))
    return refuseTma("its rows end after {0} bytes, and TMA stores whole "
                     "multiples of {1}; end the slice at one",
                     type.getBytes(*map.rowLength), tmaGlobalAlignment);
  return Error::success();
}

/// Makes room for the dimensions that slide, by folding indices into them.
static Error fitRank(const ResolvedView &view, TmaMap &map) {
  auto outer = llvm::drop_begin(map.dimensions);
  map.slides = llvm::any_of(outer, [&](const Dimension &dimension) {
    return dimension.kind == Kind::Folded ||
           (dimension.kind == Kind::Whole && hasEdge(view, dimension.axis));
  });
  int64_t rank = llvm::count_if(map.dimensions, [](const Dimension &dimension) {
    return dimension.kind != Kind::Folded;
  });
  if (!map.slides && rank <= tmaMaxRank)
    return Error::success();

  bool hadEdge = std::exchange(map.slides, true);
  int64_t excess = rank + TensorMapOp::numDigits - tmaMaxRank;
  for (Dimension &dimension : llvm::reverse(outer))
    if (excess > 0 && dimension.kind == Kind::Whole && dimension.box == 1) {
      dimension.kind = Kind::Folded;
      --excess;
    }
  if (excess <= 0)
    return Error::success();
  if (!hadEdge)
    return refuseTma("it has {0} modes; merge them into {1}", rank, tmaMaxRank);
  return refuseTma(
      "a slice with an edge of its own can be copied along only {0} "
      "modes at once; index the others",
      tmaMaxRank - TensorMapOp::numDigits);
}

//===----------------------------------------------------------------------===//
// The host's recipe
//===----------------------------------------------------------------------===//

namespace {
class RecipeWriter {
public:
  RecipeWriter(const ResolvedView &view, const TmaMap &map)
      : view(view), map(map), sketch(view.root.getLoc()),
        emit(view.root.getLoc(), sketch.builder) {}

  llvm::Expected<MapRecipe> write();

private:
  Value buildMapExtent(const Dimension &dimension);
  Value buildDigitExtent(const Dimension &digit);
  bundle::Expression translate(Value value);
  void requireMultiple(Value value, int64_t unit, const Twine &what);

  const ResolvedView &view;
  const TmaMap &map;
  Sketch sketch;
  Emitter emit;
  MapRecipe recipe;
  bool isHostComputable = true;
};
} // namespace

bundle::Expression RecipeWriter::translate(Value value) {
  std::optional<bundle::Expression> expression = findHostExpression(value);
  isHostComputable &= expression.has_value();
  return expression.value_or(bundle::Expression());
}

void RecipeWriter::requireMultiple(Value value, int64_t unit,
                                   const Twine &what) {
  if (getKnownDivisor(value) % unit == 0)
    return;
  Value rest =
      arith::RemSIOp::create(emit, value, emit.constant(unit, value.getType()));
  recipe.conditions.push_back(
      {translate(rest),
       llvm::formatv(
           "for this TMA copy, {0} of '{1}' must be a multiple of {2}",
           what.str(), view.getName(), unit)});
}

Value RecipeWriter::buildDigitExtent(const Dimension &digit) {
  Value unit = TmaMap::buildUnit(emit, view, digit);
  const Dimension *next = map.findNextDigit(digit);
  Value span = next ? TmaMap::buildUnit(emit, view, *next)
                    : buildExtent(emit, view, digit.axis);
  // The static units divide one another, and so do those of a nested axis.
  std::optional<int64_t> known = getConstantIntValue(unit);
  if (known && next && !getConstantIntValue(span))
    requireMultiple(span, *known * digit.box, "the inner extent of a mode");
  else if (known && !next && digit.step > 1)
    requireMultiple(span, *known, "the extent");
  return emit.createOrFold<arith::DivSIOp>(
      span, emit.createOrFold<arith::MaxSIOp>(unit, emit.constant(1)));
}

Value RecipeWriter::buildMapExtent(const Dimension &dimension) {
  if (dimension.kind == Kind::Reach)
    return emit.constant(dimension.box);
  if (dimension.kind == Kind::Digit)
    return buildDigitExtent(dimension);
  Value extent = buildExtent(emit, view, dimension.axis);
  if (dimension.kind == Kind::Whole)
    return extent;
  for (const Dimension &other : map.dimensions)
    if (other.kind == Kind::Reach && other.axis == dimension.axis)
      extent = emit.add(extent, (1 - other.box) * other.step);
  return emit.createOrFold<arith::MaxSIOp>(extent, emit.constant(0));
}

llvm::Expected<MapRecipe> RecipeWriter::write() {
  ViewType type = view.root.getType();
  int64_t unit = type.getElementsIn(tmaGlobalAlignment);
  for (const Dimension &dimension : map.dimensions) {
    bool isRow = &dimension == &map.dimensions.front();
    Value stride =
        emit.mul(buildLeaves(emit, view, dimension.axis)[dimension.leaf].step,
                 dimension.step);
    if (view.isMerged(dimension.axis) && dimension.step != 0)
      continue;
    if (int64_t known = getConstantIntValue(stride).value_or(0);
        !isRow && known % unit != 0)
      return refuseTma(
          "it has a stride of {0} bytes; make that a multiple of {1}",
          type.getBytes(known), tmaGlobalAlignment);
    // The runtime checks the strides that are in the map.
    if (dimension.kind == Kind::Folded) {
      if (getStrideDivisor(view, dimension.axis) % unit != 0)
        requireMultiple(stride, unit, "each outer stride");
      continue;
    }
    recipe.extents.push_back(translate(buildMapExtent(dimension)));
    if (!isRow)
      recipe.strides.push_back(translate(stride));
  }
  if (!isHostComputable)
    return refuseTma(
        "the host builds its tensor map, but cannot compute its "
        "extents and strides; take them from the kernel's arguments, "
        "and slice the result");
  return std::move(recipe);
}

llvm::Expected<TmaMap> TmaMap::get(const Query &query) {
  TmaMap map;
  for (AxisLeaf leaf : query.box)
    map.dimensions.push_back({Kind::Reach, leaf.axis, leaf.extent, leaf.step});
  for (unsigned axis : llvm::seq(query.view.numAxes))
    if (Error error = addAxis(query, axis, map))
      return error;
  if (Error error = cutRow(query, map))
    return error;
  if (Error error = fitRank(query.view, map))
    return error;

  bool listsModes =
      query.view.restrides.empty() &&
      llvm::all_of(map.dimensions, [](const Dimension &each) {
        return each.kind == Kind::Whole || each.kind == Kind::Folded;
      });
  if (!listsModes)
    if (Error error =
            RecipeWriter(query.view, map).write().moveInto(map.recipe))
      return error;
  return map;
}
