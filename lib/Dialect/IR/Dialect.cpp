//===- Dialect.cpp - The dialect, its types and attributes ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace truchet;

#include "truchet/Dialect/IR/Dialect.cpp.inc"
#include "truchet/Dialect/IR/Enums.cpp.inc"
#include "truchet/Dialect/IR/Interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "truchet/Dialect/IR/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "truchet/Dialect/IR/Types.cpp.inc"

void TruchetDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "truchet/Dialect/IR/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "truchet/Dialect/IR/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "truchet/Dialect/IR/Ops.cpp.inc"
      >();
}

std::string truchet::describeShape(ArrayRef<int64_t> shape) {
  auto describe = [](int64_t extent) {
    return ShapedType::isDynamic(extent) ? "?" : std::to_string(extent);
  };
  return "[" + llvm::join(llvm::map_to_vector(shape, describe), ", ") + "]";
}

bool truchet::isOrderOf(ArrayRef<int64_t> order, size_t rank) {
  auto modes = llvm::seq<int64_t>(rank);
  return std::is_permutation(order.begin(), order.end(), modes.begin(),
                             modes.end());
}

LogicalResult truchet::verifyInRole(Operation *op) {
  if (op->getParentOfType<RoleOp>())
    return success();
  return op->emitError() << "'" << op->getName().stripDialect()
                         << "' needs threads to run on; move it into a role";
}

LogicalResult truchet::verifyDeclaration(Operation *op) {
  if (isa_and_nonnull<KernelOp>(op->getParentOp()))
    return success();
  return op->emitError() << "'" << op->getName().stripDialect()
                         << "' holds for the whole kernel; move it out of any "
                            "role, loop or branch";
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  std::string text;
  SMLoc location = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseString(&text) || parser.parseGreater())
    return {};
  llvm::Expected<Layout> layout = Layout::parse(text);
  if (!layout) {
    parser.emitError(location, llvm::toString(layout.takeError()));
    return {};
  }
  return get(parser.getContext(), *layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<\"" << getValue().str() << "\">";
}

Type ViewType::parse(AsmParser &parser) {
  SmallVector<int64_t> shape;
  Type elementType;
  StringRef keyword;
  SMLoc location = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseDimensionList(shape) ||
      parser.parseType(elementType) || parser.parseComma() ||
      parser.parseKeyword(&keyword) || parser.parseGreater())
    return {};
  std::optional<Space> space = symbolizeSpace(keyword);
  if (!space) {
    parser.emitError(location)
        << "'" << keyword
        << "' is not a space; use global, shared, tensor or accumulator";
    return {};
  }
  return parser.getChecked<ViewType>(location, parser.getContext(), shape,
                                     elementType, *space);
}

void ViewType::print(AsmPrinter &printer) const {
  printer << "<";
  if (getRank() != 0) {
    printer.printDimensionList(getShape());
    printer << "x";
  }
  printer << getElementType() << ", " << stringifySpace(getSpace()) << ">";
}

LogicalResult ViewType::verify(function_ref<InFlightDiagnostic()> emitError,
                               ArrayRef<int64_t> shape, Type elementType,
                               Space space) {
  if (!isStorable(elementType))
    return emitError() << "memory cannot hold elements of type " << elementType;
  // Beyond this, offsets within the chip's own memories would overflow.
  constexpr int64_t maxLocalElements = 1 << 24;
  int64_t elements = 1;
  for (int64_t extent : shape) {
    if (ShapedType::isDynamic(extent) && space != Space::Global)
      return emitError() << "only a global view may have run-time extents, but "
                            "this one has shape "
                         << describeShape(shape);
    if (ShapedType::isDynamic(extent))
      continue;
    if (extent < 1 || !llvm::isInt<32>(extent))
      return emitError() << "extents must be from 1 to 2^31 - 1, but the shape "
                            "is "
                         << describeShape(shape);
    if (space != Space::Global)
      elements *= extent;
    if (elements > maxLocalElements)
      return emitError() << "shape " << describeShape(shape)
                         << " is far beyond what a CTA can hold";
  }
  return success();
}

std::optional<DataType> truchet::getDataType(Type type) {
  auto real = dyn_cast<FloatType>(type);
  for (const DataTypeInfo &info : getDataTypes())
    if (isInteger(info.type)
            ? type.isSignlessInteger(info.bits)
            : real && &real.getFloatSemantics() == &info.getSemantics())
      return info.type;
  return std::nullopt;
}

bool ViewType::isStatic() const {
  return ShapedType::isStaticShape(getShape());
}

int64_t ViewType::getElementBits() const {
  return getElementType().getIntOrFloatBitWidth();
}

int64_t ViewType::getBytes(int64_t elements) const {
  return truchet::getBytes(elements, getElementBits());
}

int64_t ViewType::getElementsIn(int64_t bytes) const {
  return truchet::getElementsIn(bytes, getElementBits());
}
