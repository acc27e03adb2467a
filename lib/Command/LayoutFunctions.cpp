//===- LayoutFunctions.cpp - What an expression can call ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayoutExpression.h"

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Error.h"
#include "truchet/Target/MmaAtoms.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

using Arguments = ArrayRef<LayoutValue>;
using Result = Expected<LayoutValue>;

static int64_t getInteger(const LayoutValue &value) {
  return std::get<IntTuple>(value).getValue();
}

static const LayoutView &getView(const LayoutValue &value) {
  return std::get<LayoutView>(value);
}

static const Layout &getLayout(const LayoutValue &value) {
  return getView(value).layout;
}

static Result makeView(Expected<Layout> layout) {
  if (!layout)
    return layout.takeError();
  return LayoutView{std::move(*layout)};
}

/// `layout` reindexes `original`, so its offsets mean what they did.
static Result reindex(const LayoutValue &original, Expected<Layout> layout) {
  if (!layout)
    return layout.takeError();
  return LayoutView{.layout = std::move(*layout),
                    .swizzle = getView(original).swizzle,
                    .elementBits = getView(original).elementBits};
}

//===----------------------------------------------------------------------===//
// The algebra
//===----------------------------------------------------------------------===//

template <Expected<Layout> (*Whole)(const Layout &, const Layout &),
          Expected<Layout> (*ByMode)(const Layout &, ArrayRef<Layout>)>
static Result applyTile(Arguments args) {
  const Layout &a = getLayout(args[0]);
  if (const auto *tiler = std::get_if<Tiler>(&args[1]))
    return reindex(args[0], ByMode(a, *tiler));
  return reindex(args[0], Whole(a, getLayout(args[1])));
}

static Result applyComposition(Arguments args) {
  const auto *swizzle = std::get_if<Swizzle>(&args[0]);
  if (!swizzle)
    return applyTile<composition, composition>(args);
  if (!std::holds_alternative<LayoutView>(args[1]))
    return makeLayoutError("{0} has no modes for the tiler {1}; compose it "
                           "with a layout",
                           *swizzle, spell(args[1]));
  LayoutView view = getView(args[1]);
  view.swizzle = *swizzle;
  view.tileRows.reset();
  return view;
}

static Result applyComplement(Arguments args) {
  const Layout &a = getLayout(args[0]);
  return makeView(args.size() == 1 ? complement(a)
                                   : complement(a, getInteger(args[1])));
}

static Result applyEval(Arguments args) {
  const IntTuple &coordinate = std::get<IntTuple>(args[1]);
  if (const auto *swizzle = std::get_if<Swizzle>(&args[0])) {
    if (!coordinate.isLeaf() || coordinate.getValue() < 0)
      return makeLayoutError("{0} takes one offset, from 0 up, but got {1}",
                             *swizzle, coordinate);
    return IntTuple((*swizzle)(coordinate.getValue()));
  }
  Expected<int64_t> offset = getLayout(args[0]).evaluate(coordinate);
  if (!offset)
    return offset.takeError();
  return IntTuple(getView(args[0]).applySwizzle(*offset));
}

static Result applyMode(Arguments args) {
  const Layout &a = getLayout(args[0]);
  int64_t position = getInteger(args[1]);
  if (position < 0 || size_t(position) >= a.getRank())
    return makeLayoutError("{0} has rank {1}, so it has no mode {2}", a,
                           a.getRank(), position);
  return reindex(args[0], a.getMode(position));
}

static Result applyMakeLayout(Arguments args) {
  Layout joined = Layout::fromModes(to_vector(map_range(args, getLayout)));
  return makeView(Layout::get(joined.getShape(), joined.getStride()));
}

//===----------------------------------------------------------------------===//
// Atoms, and what a layout stands for
//===----------------------------------------------------------------------===//

static Result makeThreadValue(const Layout &layout, int64_t rows) {
  if (layout.getRank() != 2)
    return makeLayoutError("{0} has rank {1}, but a thread-value layout has "
                           "the two modes (thread, value)",
                           layout, layout.getRank());
  if (rows < 1)
    return makeLayoutError("a tile needs at least one row, not {0}", rows);
  for (Leaf leaf : layout.getLeaves())
    if (leaf.extent > 1 && leaf.stride < 0)
      return makeLayoutError("the stride {0} of {1} leads out of the tile",
                             leaf.stride, layout);
  return LayoutView{.layout = layout, .tileRows = rows};
}

static Error verifyElementBits(int64_t bits) {
  if (is_contained({8, 16, 32, 64, 128}, bits))
    return Error::success();
  return makeLayoutError("an element has 8, 16, 32, 64 or 128 bits, not {0}",
                         bits);
}

static Result applyBanks(Arguments args) {
  if (Error error = verifyElementBits(getInteger(args[1])))
    return error;
  LayoutView view = getView(args[0]);
  view.tileRows.reset();
  view.elementBits = getInteger(args[1]);
  return view;
}

static Result applyWgmmaAccumulator(Arguments args) {
  int64_t n = getInteger(args[0]);
  if (!isValidWgmmaN(n))
    return makeLayoutError("wgmma's N is a multiple of {0} up to {1}, not {2}",
                           wgmmaNStep, wgmmaMaxN, n);
  return makeThreadValue(getWgmmaAccumulatorLayout(n), wgmmaM);
}

static Result applyWgmmaA(Arguments args) {
  int64_t bits = getInteger(args[0]);
  if (none_of(getMmaAtoms(), [&](const MmaAtom &atom) {
        return atom.family == MmaFamily::Wgmma && atom.getOperandBits() == bits;
      }))
    return makeLayoutError("wgmma's operands have 8 or 16 bits, not {0}", bits);
  return makeThreadValue(getWgmmaOperandALayout(bits), wgmmaM);
}

static Result applySharedAtom(Arguments args) {
  int64_t width = getInteger(args[1]), bits = getInteger(args[2]);
  if (!isValidSwizzleWidth(width))
    return makeLayoutError("a swizzle is 0, 32, 64 or 128 bytes wide, not {0}",
                           width);
  if (Error error = verifyElementBits(bits))
    return error;
  LayoutView view = {.layout =
                         getSharedAtom(std::get<Major>(args[0]), width, bits),
                     .elementBits = bits};
  if (width != 0)
    view.swizzle = getElementSwizzle(width, bits);
  return view;
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

static Result applyCoalesce(Arguments args) {
  return reindex(args[0], coalesce(getLayout(args[0])));
}

template <Expected<Layout> (*Invert)(const Layout &)>
static Result applyInverse(Arguments args) {
  return makeView(Invert(getLayout(args[0])));
}

template <auto Measure>
static Result applyMeasure(Arguments args) {
  return IntTuple((getLayout(args[0]).*Measure)());
}

static Result applyThreadValue(Arguments args) {
  return makeThreadValue(getLayout(args[0]), getInteger(args[1]));
}

template <Layout (*GetAtom)(), int Rows>
static Result applyFixedAtom(Arguments) {
  return makeThreadValue(GetAtom(), Rows);
}

template <Major Value>
static Result applyMajor(Arguments) {
  return Value;
}

ArrayRef<LayoutFunction> truchet::command::getLayoutFunctions() {
  using P = Parameter;
  // clang-format off
  static const LayoutFunction functions[] = {
      {"size", "A", {P::View}, 1, 1, applyMeasure<&Layout::size>},
      {"cosize", "A", {P::Plain}, 1, 1, applyMeasure<&Layout::cosize>},
      {"rank", "A", {P::View}, 1, 1, applyMeasure<&Layout::getRank>},
      {"eval", "A, COORDINATE", {P::Map, P::Coordinate}, 2, 2, applyEval},
      {"mode", "A, I", {P::View, P::Integer}, 2, 2, applyMode},
      {"make_layout", "A, ...", {P::Plain}, 1, SIZE_MAX, applyMakeLayout},
      {"coalesce", "A", {P::View}, 1, 1, applyCoalesce},
      {"composition", "A, B", {P::Map, P::Tile}, 2, 2, applyComposition},
      {"complement", "A[, BOUND]", {P::Plain, P::Integer}, 1, 2, applyComplement},
      {"logical_divide", "A, B", {P::View, P::Tile}, 2, 2,
       applyTile<logicalDivide, logicalDivide>},
      {"zipped_divide", "A, B", {P::View, P::Tile}, 2, 2,
       applyTile<zippedDivide, zippedDivide>},
      {"logical_product", "A, B", {P::Plain, P::Tile}, 2, 2,
       applyTile<logicalProduct, logicalProduct>},
      {"right_inverse", "A", {P::Plain}, 1, 1, applyInverse<rightInverse>},
      {"left_inverse", "A", {P::Plain}, 1, 1, applyInverse<leftInverse>},
      {"thread_value", "A, ROWS", {P::Plain, P::Integer}, 2, 2, applyThreadValue},
      {"banks", "A, BITS", {P::View, P::Integer}, 2, 2, applyBanks},
      {"wgmma_accumulator", "N", {P::Integer}, 1, 1, applyWgmmaAccumulator},
      {"wgmma_a", "BITS", {P::Integer}, 1, 1, applyWgmmaA},
      {"mma_sync_a", "", {}, 0, 0, applyFixedAtom<getMmaSyncOperandALayout, mmaSyncM>},
      {"mma_sync_b", "", {}, 0, 0, applyFixedAtom<getMmaSyncOperandBLayout, mmaSyncN>},
      {"mma_sync_accumulator", "", {}, 0, 0,
       applyFixedAtom<getMmaSyncAccumulatorLayout, mmaSyncM>},
      {"shared_atom", "K or MN, SWIZZLE_BYTES, BITS",
       {P::Major, P::Integer, P::Integer}, 3, 3, applySharedAtom},
      {"K", "", {}, 0, 0, applyMajor<Major::K>},
      {"MN", "", {}, 0, 0, applyMajor<Major::MN>},
  };
  // clang-format on
  return functions;
}
