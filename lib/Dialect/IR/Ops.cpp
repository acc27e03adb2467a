//===- Ops.cpp - The generated op classes ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TileLayout.h"

#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace truchet;

/// A tile's type, from which the types of a thread's elements follow.
static ParseResult parseHeldElements(OpAsmParser &parser, Type &tileType,
                                     SmallVectorImpl<Type> &elementTypes) {
  SMLoc location = parser.getCurrentLocation();
  if (parser.parseType(tileType))
    return failure();
  auto type = dyn_cast<RankedTensorType>(tileType);
  FailureOr<TileLayout> layout =
      verifyTileLayout([&] { return parser.emitError(location); }, tileType);
  if (failed(layout))
    return failure();
  elementTypes.assign(layout->getNumValues(), type.getElementType());
  return success();
}

static void printHeldElements(OpAsmPrinter &printer, Operation *, Type tileType,
                              TypeRange) {
  printer << tileType;
}

/// A tile's type, or a view's, which may be written without its prefix.
static ParseResult parseOperand(OpAsmParser &parser, Type &type) {
  if (OptionalParseResult result = parser.parseOptionalType(type);
      result.has_value())
    return *result;
  type = ViewType::parse(parser);
  return success(type != nullptr);
}

static void printOperand(OpAsmPrinter &printer, Operation *, Type type) {
  if (auto view = dyn_cast<ViewType>(type))
    view.print(printer);
  else
    printer << type;
}

/// TableGen cannot print an optional enum that also has a default.
static ParseResult parseCacheHint(OpAsmParser &parser, CacheHintAttr &hint) {
  SMLoc location = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  std::optional<CacheHint> value = symbolizeCacheHint(name);
  if (!value)
    return parser.emitError(location) << "'" << name << "' is no cache hint";
  hint = CacheHintAttr::get(parser.getContext(), *value);
  return success();
}

static void printCacheHint(OpAsmPrinter &printer, Operation *,
                           CacheHintAttr hint) {
  printer << stringifyCacheHint(hint.getValue());
}

#define GET_OP_CLASSES
#include "truchet/Dialect/IR/Ops.cpp.inc"
