//===- ProgramBuilder.cpp - Building a kernel op by op --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/ProgramBuilder.h"

#include "ProgramState.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SetVector.h"

using namespace truchet;
using llvm::ArrayRef;
using llvm::Expected;
using llvm::SmallVector;
using llvm::StringRef;
using mlir::Operation;

static_assert(ProgramBuilder::dynamic == mlir::ShapedType::kDynamic);

static mlir::Type unwrap(ProgramBuilder::Type type) {
  return mlir::Type::getFromOpaquePointer(type.pointer);
}
static mlir::Attribute unwrap(ProgramBuilder::Attribute attribute) {
  return mlir::Attribute::getFromOpaquePointer(attribute.pointer);
}
static mlir::Location unwrap(ProgramBuilder::Location location) {
  return mlir::Location::getFromOpaquePointer(location.pointer);
}
static mlir::Value unwrap(ProgramBuilder::Value value) {
  return mlir::Value::getFromOpaquePointer(value.pointer);
}
static Operation *unwrap(ProgramBuilder::Op op) {
  return static_cast<Operation *>(op.pointer);
}

static ProgramBuilder::Type wrap(mlir::Type type) {
  return {type.getAsOpaquePointer()};
}
static ProgramBuilder::Attribute wrap(mlir::Attribute attribute) {
  return {attribute.getAsOpaquePointer()};
}
static std::vector<ProgramBuilder::Value> wrap(mlir::ValueRange values) {
  std::vector<ProgramBuilder::Value> handles;
  for (mlir::Value value : values)
    handles.push_back({value.getAsOpaquePointer()});
  return handles;
}

struct ProgramBuilder::State {
  std::unique_ptr<mlir::MLIRContext> context = createContext();
  mlir::OpBuilder builder{context.get()};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::optional<DiagnosticCollector> diagnostics{context.get()};
};

ProgramBuilder::ProgramBuilder() : state(std::make_unique<State>()) {}
ProgramBuilder::~ProgramBuilder() = default;

//===----------------------------------------------------------------------===//
// Types, attributes and locations
//===----------------------------------------------------------------------===//

Expected<ProgramBuilder::Type> ProgramBuilder::getType(StringRef name) {
  if (mlir::Type type = mlir::parseType(name, state->context.get()))
    return wrap(type);
  return llvm::createStringError("there is no type '" + name + "'");
}

ProgramBuilder::Type ProgramBuilder::getTileType(ArrayRef<int64_t> shape,
                                                 Type element) {
  return wrap(mlir::RankedTensorType::get(shape, unwrap(element)));
}

Expected<ProgramBuilder::Type>
ProgramBuilder::getViewType(ArrayRef<int64_t> shape, Type element,
                            StringRef space, Location location) {
  std::optional<Space> where = symbolizeSpace(space);
  if (!where)
    return llvm::createStringError("there is no space '" + space + "'");
  auto emitError = [&] { return mlir::emitError(unwrap(location)); };
  if (auto type = ViewType::getChecked(emitError, state->context.get(), shape,
                                       unwrap(element), *where))
    return wrap(type);
  return state->diagnostics->takeError();
}

ProgramBuilder::Type ProgramBuilder::getVariableType(Type value) {
  return wrap(VariableType::get(state->context.get(), unwrap(value)));
}

static mlir::Attribute fill(mlir::Type type, mlir::Attribute element) {
  if (auto tile = llvm::dyn_cast<mlir::RankedTensorType>(type))
    return mlir::DenseElementsAttr::get(tile, element);
  return element;
}

ProgramBuilder::Attribute ProgramBuilder::getInteger(Type type, int64_t value) {
  mlir::Type element = mlir::getElementTypeOrSelf(unwrap(type));
  llvm::APInt bits =
      llvm::APInt(64, value).trunc(element.getIntOrFloatBitWidth());
  return wrap(fill(unwrap(type), mlir::IntegerAttr::get(element, bits)));
}

ProgramBuilder::Attribute ProgramBuilder::getFloat(Type type, double value) {
  mlir::Type element = mlir::getElementTypeOrSelf(unwrap(type));
  return wrap(fill(unwrap(type), mlir::FloatAttr::get(element, value)));
}

ProgramBuilder::Attribute ProgramBuilder::getIndex(int64_t value) {
  return wrap(state->builder.getI64IntegerAttr(value));
}

ProgramBuilder::Attribute ProgramBuilder::getIndices(ArrayRef<int64_t> values) {
  return wrap(state->builder.getDenseI64ArrayAttr(values));
}

ProgramBuilder::Attribute ProgramBuilder::getString(StringRef text) {
  return wrap(state->builder.getStringAttr(text));
}

ProgramBuilder::Attribute ProgramBuilder::getUnit() {
  return wrap(state->builder.getUnitAttr());
}

ProgramBuilder::Attribute ProgramBuilder::getLayout(const Layout &layout) {
  return wrap(LayoutAttr::get(state->context.get(), layout));
}

template <typename Attr, typename Enum>
static mlir::Attribute getEnumAttr(mlir::MLIRContext *context,
                                   std::optional<Enum> value) {
  return value ? Attr::get(context, *value) : Attr();
}

static mlir::Attribute lookupEnum(mlir::MLIRContext *context, StringRef kind,
                                  StringRef name) {
  using namespace mlir::arith;
  if (kind == "cmpi")
    return getEnumAttr<CmpIPredicateAttr>(context,
                                          symbolizeCmpIPredicate(name));
  if (kind == "cmpf")
    return getEnumAttr<CmpFPredicateAttr>(context,
                                          symbolizeCmpFPredicate(name));
  if (kind == "fastmath")
    return getEnumAttr<FastMathFlagsAttr>(context,
                                          symbolizeFastMathFlags(name));
  if (kind == "rounding")
    return getEnumAttr<RoundingModeAttr>(context, symbolizeRoundingMode(name));
  if (kind == "space")
    return getEnumAttr<SpaceAttr>(context, symbolizeSpace(name));
  if (kind == "reduction")
    return getEnumAttr<ReductionAttr>(context, symbolizeReduction(name));
  if (kind == "atomic")
    return getEnumAttr<AtomicKindAttr>(context, symbolizeAtomicKind(name));
  if (kind == "order")
    return getEnumAttr<MemoryOrderAttr>(context, symbolizeMemoryOrder(name));
  if (kind == "scope")
    return getEnumAttr<ScopeAttr>(context, symbolizeScope(name));
  if (kind == "cache")
    return getEnumAttr<CacheHintAttr>(context, symbolizeCacheHint(name));
  if (kind == "queue")
    return getEnumAttr<QueueAttr>(context, symbolizeQueue(name));
  if (kind == "group")
    return getEnumAttr<GroupAttr>(context, symbolizeGroup(name));
  return {};
}

Expected<ProgramBuilder::Attribute> ProgramBuilder::getEnum(StringRef kind,
                                                            StringRef name) {
  if (mlir::Attribute value = lookupEnum(state->context.get(), kind, name))
    return wrap(value);
  return llvm::createStringError("there is no " + kind + " '" + name + "'");
}

ProgramBuilder::Location
ProgramBuilder::getLocation(StringRef file, unsigned line, unsigned column,
                            std::optional<Location> caller) {
  mlir::Location location =
      mlir::FileLineColLoc::get(state->context.get(), file, line, column);
  if (caller)
    location = mlir::CallSiteLoc::get(location, unwrap(*caller));
  return {location.getAsOpaquePointer()};
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

Expected<ProgramBuilder::Op>
ProgramBuilder::createKernel(StringRef name, StringRef arch,
                             ArrayRef<Argument> arguments, Location location) {
  mlir::OpBuilder &builder = state->builder;
  SmallVector<mlir::Type> types;
  SmallVector<mlir::Attribute> promises;
  for (const Argument &argument : arguments) {
    types.push_back(unwrap(argument.type));
    mlir::NamedAttrList list;
    list.set(argumentNameAttr, builder.getStringAttr(argument.name));
    if (argument.unitStrideMode)
      list.set(unitStrideAttr,
               builder.getI64IntegerAttr(*argument.unitStrideMode));
    if (argument.alignment)
      list.set(alignmentAttr, builder.getI64IntegerAttr(*argument.alignment));
    if (argument.hostType)
      list.set(hostTypeAttr, builder.getStringAttr(*argument.hostType));
    promises.push_back(list.getDictionary(builder.getContext()));
  }

  if (!state->module)
    state->module = mlir::ModuleOp::create(unwrap(location));
  builder.setInsertionPointToEnd(state->module->getBody());
  mlir::OperationState kernel(unwrap(location), KernelOp::getOperationName());
  kernel.addAttribute("sym_name", builder.getStringAttr(name));
  kernel.addAttribute("arch", builder.getStringAttr(arch));
  kernel.addAttribute("function_type",
                      mlir::TypeAttr::get(builder.getFunctionType(types, {})));
  kernel.addAttribute("arg_attrs", builder.getArrayAttr(promises));
  mlir::Block &body = kernel.addRegion()->emplaceBlock();
  for (mlir::Type type : types)
    body.addArgument(type, kernel.location);
  Operation *op = builder.create(kernel);
  builder.setInsertionPointToEnd(&body);
  if (failed(op->getName().verifyInvariants(op)))
    return state->diagnostics->takeError();
  return Op{op};
}

/// Inference reads properties, which only an op can make from attributes.
static mlir::LogicalResult inferResults(mlir::OperationState &op) {
  auto *inference = op.name.getInterface<mlir::InferTypeOpInterface>();
  if (!inference)
    return mlir::success();
  mlir::OwningOpRef<Operation *> draft = Operation::create(op);
  return inference->inferReturnTypes(
      op.getContext(), op.location, op.operands, draft->getRawDictionaryAttrs(),
      draft->getPropertiesStorage(), draft->getRegions(), op.types);
}

Expected<ProgramBuilder::Op> ProgramBuilder::create(const OpSpec &spec) {
  mlir::OperationState draft(unwrap(spec.location), spec.name);
  if (!draft.name.isRegistered())
    return llvm::createStringError("there is no op '" + spec.name + "'");

  SmallVector<int32_t> segments;
  for (ArrayRef<Value> group : spec.operands) {
    segments.push_back(static_cast<int32_t>(group.size()));
    for (Value value : group)
      draft.operands.push_back(unwrap(value));
  }
  if (draft.name.hasTrait<mlir::OpTrait::AttrSizedOperandSegments>())
    draft.addAttribute("operandSegmentSizes",
                       state->builder.getDenseI32ArrayAttr(segments));
  for (const auto &[name, value] : spec.attributes)
    draft.addAttribute(name, unwrap(value));

  if (!spec.results) {
    if (failed(inferResults(draft)))
      return state->diagnostics->takeError();
  } else {
    for (Type type : *spec.results)
      draft.types.push_back(unwrap(type));
  }
  for (ArrayRef<Type> arguments : spec.regions) {
    mlir::Block &block = draft.addRegion()->emplaceBlock();
    for (Type type : arguments)
      block.addArgument(unwrap(type), draft.location);
  }

  Operation *op = state->builder.create(draft);
  bool whole =
      spec.regions.empty() || op->hasTrait<mlir::OpTrait::NoTerminator>();
  if (whole && failed(op->getName().verifyInvariants(op))) {
    op->erase();
    return state->diagnostics->takeError();
  }
  return Op{op};
}

std::vector<ProgramBuilder::Value> ProgramBuilder::getResults(Op op) {
  return wrap(unwrap(op)->getResults());
}

std::vector<ProgramBuilder::Value>
ProgramBuilder::getRegionArguments(Op op, unsigned region) {
  return wrap(unwrap(op)->getRegion(region).getArguments());
}

void ProgramBuilder::setAttribute(Op op, StringRef name, Attribute value) {
  unwrap(op)->setAttr(name, unwrap(value));
}

void ProgramBuilder::insertAtEnd(Op op, unsigned region) {
  state->builder.setInsertionPointToEnd(&unwrap(op)->getRegion(region).front());
}

void ProgramBuilder::insertBefore(Op op) {
  state->builder.setInsertionPoint(unwrap(op));
}

/// Upstream takes some divisions to be pure whatever their divisor.
static bool isHarmless(Operation *op) {
  using namespace mlir::arith;
  if (llvm::isa<FloorDivSIOp, RemSIOp, RemUIOp>(op))
    return matchPattern(op->getOperand(1), mlir::m_NonZero());
  return mlir::isPure(op);
}

bool ProgramBuilder::speculate(Op handle) {
  Operation *op = unwrap(handle);
  SmallVector<Operation *> contents;
  for (mlir::Region &region : op->getRegions())
    llvm::append_range(contents, llvm::make_pointer_range(region.front()));
  if (!llvm::all_of(contents, isHarmless))
    return false;
  for (Operation *inner : contents)
    inner->moveBefore(op);
  op->erase();
  return true;
}

//===----------------------------------------------------------------------===//
// Finishing
//===----------------------------------------------------------------------===//

/// Erases `op`, and then what was computed for it alone.
static void eraseWithOperands(Operation *op) {
  llvm::SmallSetVector<Operation *, 8> dead;
  dead.insert(op);
  while (!dead.empty()) {
    Operation *next = dead.pop_back_val();
    SmallVector<mlir::Value> operands(next->getOperands());
    next->erase();
    for (mlir::Value operand : operands) {
      Operation *source = operand.getDefiningOp();
      if (source && !source->hasTrait<Declaration>() &&
          mlir::isOpTriviallyDead(source))
        dead.insert(source);
    }
  }
}

/// A front end cannot know which names will be read again, so it carries them
/// all. A dead one would still tie layouts together or seem to hold a stage.
static void eraseDeadVariables(mlir::ModuleOp module) {
  llvm::SetVector<mlir::Value> live;
  module.walk([&](GetOp get) {
    if (!llvm::all_of(get->getUsers(), llvm::IsaPred<SetOp>))
      live.insert(get.getVariable());
  });
  for (size_t i = 0; i < live.size(); ++i)
    for (Operation *user : live[i].getUsers())
      if (auto set = llvm::dyn_cast<SetOp>(user))
        if (auto get = set.getValue().getDefiningOp<GetOp>())
          live.insert(get.getVariable());

  SmallVector<SetOp> deadSets;
  module.walk([&](SetOp set) {
    if (!live.contains(set.getVariable()))
      deadSets.push_back(set);
  });
  for (SetOp set : deadSets)
    eraseWithOperands(set);
  module.walk([](GetOp get) {
    if (get->use_empty())
      get.erase();
  });
}

Expected<Program> ProgramBuilder::finish() {
  eraseDeadVariables(*state->module);
  {
    mlir::PassManager passes(state->context.get());
    passes.addNestedPass<KernelOp>(createPromoteVariables());
    if (failed(mlir::verify(*state->module)) ||
        failed(passes.run(*state->module)))
      return state->diagnostics->takeError();
  }
  state->diagnostics.reset();
  auto program = std::make_unique<Program::State>();
  program->context = std::move(state->context);
  program->module = std::move(state->module);
  return Program(std::move(program));
}
