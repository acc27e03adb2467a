//===- KernelOps.cpp - Kernels, roles and launches ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TileLayout.h"

#include "mlir/Interfaces/FunctionImplementation.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace truchet;

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &result) {
  auto buildType = [](Builder &builder, ArrayRef<Type> arguments,
                      ArrayRef<Type> results,
                      function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(arguments, results);
  };
  return function_interface_impl::parseFunctionOp(
      parser, result, /*allowVariadic=*/false,
      getFunctionTypeAttrName(result.name), buildType,
      getArgAttrsAttrName(result.name), getResAttrsAttrName(result.name));
}

void KernelOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

const Target &KernelOp::getTarget() { return *lookupTarget(getArch()); }

const Target &truchet::getTarget(Operation *op) {
  return op->getParentOfType<KernelOp>().getTarget();
}

std::array<int64_t, 3> KernelOp::getCluster() {
  std::array<int64_t, 3> cluster = {1, 1, 1};
  for (GridOp grid : getRegion().getOps<GridOp>())
    if (grid.getCluster())
      llvm::copy(grid.getCluster()->take_front(3), cluster.begin());
  return cluster;
}

std::string KernelOp::getArgumentName(unsigned index) {
  if (auto name = getArgAttrOfType<StringAttr>(index, argumentNameAttr))
    return name.str();
  return "arg" + std::to_string(index);
}

std::optional<unsigned> KernelOp::getUnitStrideMode(unsigned index) {
  if (auto mode = getArgAttrOfType<IntegerAttr>(index, unitStrideAttr))
    return mode.getInt();
  return std::nullopt;
}

int64_t KernelOp::getAlignment(unsigned index) {
  if (auto bytes = getArgAttrOfType<IntegerAttr>(index, alignmentAttr))
    return bytes.getInt();
  return cast<ViewType>(getArgumentTypes()[index]).getBytes(1);
}

static Type getElementOf(Type type) {
  auto view = dyn_cast<ViewType>(type);
  return view ? view.getElementType() : type;
}

DataType truchet::getHostType(Value value) {
  StringAttr name;
  if (auto argument = dyn_cast<BlockArgument>(value))
    name = cast<KernelOp>(argument.getOwner()->getParentOp())
               .getArgAttrOfType<StringAttr>(argument.getArgNumber(),
                                             hostTypeAttr);
  else
    name = value.getDefiningOp()->getAttrOfType<StringAttr>(hostTypeAttr);
  return name ? *parseDataType(name)
              : *getDataType(getElementOf(value.getType()));
}

LogicalResult truchet::verifyHostType(Operation *op, Attribute name,
                                      Type type) {
  if (!name)
    return success();
  auto text = dyn_cast<StringAttr>(name);
  std::optional<DataType> named = text ? parseDataType(text) : std::nullopt;
  Type element = getElementOf(type);
  if (named &&
      getInfo(*named).mlirName == getInfo(*getDataType(element)).mlirName)
    return success();
  return op->emitError() << hostTypeAttr << " = " << name
                         << " names no type that is held as " << element;
}

static LogicalResult verifyArgument(KernelOp kernel, unsigned index) {
  Type type = kernel.getArgumentTypes()[index];
  auto view = dyn_cast<ViewType>(type);
  auto error = [&] {
    return kernel.emitError()
           << "argument '" << kernel.getArgumentName(index) << "' ";
  };
  if (view ? view.getSpace() != Space::Global : !isStorable(type))
    return error() << "must be a global view or a number, but has type "
                   << type;
  if (!view && type.getIntOrFloatBitWidth() < CHAR_BIT)
    return error() << "is half a byte; pass an f32, and convert it";

  for (NamedAttribute attribute :
       function_interface_impl::getArgAttrs(kernel, index)) {
    StringRef name = attribute.getName();
    if (name == hostTypeAttr ||
        (name == argumentNameAttr && isa<StringAttr>(attribute.getValue())))
      continue;
    auto integer = dyn_cast<IntegerAttr>(attribute.getValue());
    if (!view || !integer || !integer.getType().isSignlessInteger(64) ||
        (name != unitStrideAttr && name != alignmentAttr))
      return error() << "cannot have " << name << " = " << attribute.getValue()
                     << "; it takes the string " << argumentNameAttr
                     << " and, for a view, the integers " << unitStrideAttr
                     << " and " << alignmentAttr;
    int64_t value = integer.getInt();
    if (name == unitStrideAttr && (value < 0 || value >= view.getRank()))
      return error() << "has " << view.getRank() << " modes, so mode " << value
                     << " cannot be the one with unit stride";
    if (name == alignmentAttr &&
        (value < view.getBytes(1) || !llvm::isPowerOf2_64(value)))
      return error()
             << "needs an alignment that is a power of two and at least "
             << view.getBytes(1) << ", not " << value;
  }
  return verifyHostType(kernel, kernel.getArgAttr(index, hostTypeAttr), type);
}

LogicalResult KernelOp::verify() {
  if (!lookupTarget(getArch())) {
    InFlightDiagnostic error = emitError() << "there is no target '"
                                           << getArch() << "'; choose one of ";
    llvm::interleaveComma(getTargets(), error,
                          [&](const Target &target) { error << target.name; });
    return error;
  }
  if (getFunctionType().getNumResults() != 0)
    return emitError() << "a kernel returns nothing; store results in a tensor";
  llvm::StringSet<> names;
  for (unsigned index : llvm::seq(getNumArguments())) {
    if (failed(verifyArgument(*this, index)))
      return failure();
    if (!names.insert(getArgumentName(index)).second)
      return emitError() << "two arguments are named '"
                         << getArgumentName(index) << "'";
  }
  return success();
}

LogicalResult truchet::verifyTileType(Operation *op, Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  if (!tile || !tile.hasStaticShape() || tile.getRank() == 0 ||
      llvm::is_contained(tile.getShape(), 0) ||
      !fitsRegisters(tile.getElementType()))
    return op->emitError() << "a tile needs one or more static, positive "
                              "extents and a numeric element type, unlike "
                           << type;
  auto role = op->getParentOfType<RoleOp>();
  if (!role) // Folding gathers constants at the top of the kernel.
    return op->hasTrait<OpTrait::ConstantLike>() ? success() : verifyInRole(op);

  // Several times the register file, so that only hopeless tiles are refused.
  constexpr int64_t maxValuesPerThread = 1024;
  int64_t threads = getScopeWarps(op) * threadsPerWarp;
  std::string owner = getScope(op) == Group::Warp
                          ? "a warp"
                          : ("role '" + role.getName() + "'").str();
  int64_t room = maxValuesPerThread * threads;
  for (int64_t extent : tile.getShape())
    room /= extent;
  if (room == 0)
    return op->emitError() << "a tile of shape "
                           << describeShape(tile.getShape())
                           << " gives each of the " << threads << " threads of "
                           << owner << " over " << maxValuesPerThread
                           << " elements; use smaller tiles or more warps";
  if (!tile.getEncoding())
    return success();
  FailureOr<TileLayout> layout =
      verifyTileLayout([&] { return op->emitError(); }, type);
  if (failed(layout))
    return failure();
  if (layout->getNumValues() > maxValuesPerThread)
    return op->emitError()
           << "layout " << layout->toLayout().str()
           << " gives each thread over " << maxValuesPerThread
           << " elements; the threads divide neither an axis that is scanned "
              "or indexed nor an odd extent, so give the tile another axis or "
              "round an extent up to a multiple of "
           << threads;
  if (layout->getNumThreads() != threads)
    return op->emitError() << "layout " << layout->toLayout().str()
                           << " is for " << layout->getNumThreads()
                           << " threads, but " << owner << " has " << threads;
  return success();
}

/// Only an MMA on tensor memory reaches both CTAs of a pair.
static LogicalResult verifyPairWork(RoleOp role) {
  WalkResult result = role.walk([&](Operation *op) -> WalkResult {
    if (!isa<AccumulatorOp, CopyOp>(op))
      return success();
    return op->emitError() << "role '" << role.getName()
                           << "' runs only in the even CTA of its pair, so "
                              "this would miss the other; "
                           << (isa<CopyOp>(op) ? "copy in another role"
                                               : "multiply into tensor memory");
  });
  return failure(result.wasInterrupted());
}

LogicalResult KernelOp::verifyRegions() {
  auto grids = getRegion().getOps<GridOp>();
  if (!grids.empty() && !llvm::hasSingleElement(grids)) {
    InFlightDiagnostic error = (*std::next(grids.begin())).emitError()
                               << "the kernel already has a grid";
    error.attachNote((*grids.begin()).getLoc()) << "it is set here";
    return error;
  }
  for (RoleOp role : getRegion().getOps<RoleOp>())
    if (role.getPair() && getCluster()[0] != 2)
      return role.emitError() << "role '" << role.getName()
                              << "' is for a pair of CTAs, so the cluster must "
                                 "have extent 2 along axis 0, not "
                              << getCluster()[0];
  for (RoleOp role : getRegion().getOps<RoleOp>())
    if (role.getPair() && failed(verifyPairWork(role)))
      return failure();
  // Upstream ops make tiles too, and know nothing of these rules.
  DenseSet<std::pair<Type, Operation *>> verified;
  WalkResult result = getRegion().walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      if (isa<TensorType>(type) &&
          verified.insert({type, op->getParentOp()}).second &&
          failed(verifyTileType(op, type)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult RoleOp::verify() {
  const Target &target = cast<KernelOp>((*this)->getParentOp()).getTarget();
  if (getPair() && !target.hasTcgen05)
    return emitError() << target.name << " has no MMAs for pairs of CTAs";
  std::optional<int64_t> registers = getRegisters();
  if (registers && (*registers < target.minRoleRegisters ||
                    *registers > target.maxRoleRegisters ||
                    *registers % target.registerStep != 0))
    return emitError() << "role '" << getName() << "' asks for " << *registers
                       << " registers; the count must be a multiple of "
                       << target.registerStep << " from "
                       << target.minRoleRegisters << " to "
                       << target.maxRoleRegisters;
  return success();
}

LogicalResult GridOp::verify() {
  if (getExtents().empty() || getExtents().size() > 3)
    return emitError() << "a grid has 1 to 3 extents, not "
                       << getExtents().size();
  ArrayRef<int64_t> cluster = getCluster().value_or(ArrayRef<int64_t>());
  if (cluster.size() > getExtents().size())
    return emitError() << "cluster " << describeShape(cluster)
                       << " has more extents than the grid's "
                       << getExtents().size();
  int64_t limit =
      cast<KernelOp>((*this)->getParentOp()).getTarget().maxClusterSize;
  if (llvm::any_of(cluster, [&](int64_t n) { return n < 1 || n > limit; }) ||
      ShapedType::getNumElements(cluster) > limit)
    return emitError() << "a cluster holds 1 to " << limit << " CTAs, unlike "
                       << describeShape(cluster);
  return success();
}

LogicalResult VariableOp::verify() {
  Type type = getType().getValueType();
  if (isa<TensorType>(type))
    return verifyTileType(*this, type);
  if (!type.isIntOrFloat() && !isa<StageType>(type))
    return emitError() << "a variable holds a scalar, a tile or a stage, not "
                       << type;
  return success();
}

LogicalResult PrintOp::verify() {
  if (getValues().size() > 1 &&
      llvm::any_of(getValues().getTypes(), llvm::IsaPred<TensorType>))
    return emitError() << "a tile must be printed on its own, but there are "
                       << getValues().size() << " values";
  auto tile = getValues().empty()
                  ? nullptr
                  : dyn_cast<TensorType>(getValues().front().getType());
  if (getExtents() &&
      (!tile || int64_t(getExtents()->size()) != tile.getRank()))
    return emitOpError() << "needs a tile with an axis for each of the extents "
                         << describeShape(*getExtents());
  return success();
}
