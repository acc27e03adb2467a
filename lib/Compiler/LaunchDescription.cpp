//===- LaunchDescription.cpp - What the runtime is told -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LaunchDescription.h"

#include "ProgramState.h"
#include "RemarkCollector.h"
#include "truchet/Conversion/Entry.h"
#include "truchet/Dialect/Analysis/HostExpression.h"
#include "truchet/Dialect/Analysis/MapRecipe.h"
#include "truchet/Dialect/Analysis/RegisterPressure.h"
#include "truchet/Dialect/Analysis/Strides.h"

using namespace mlir;
using namespace truchet;
using bundle::EntryArgument;
using bundle::Expression;

/// Whether the kernel may store to `view` or to a view made from it.
static bool isWritten(Value view) {
  return llvm::any_of(view.getUsers(), [&](Operation *user) {
    return TypeSwitch<Operation *, bool>(user)
        .Case<AddressOp, TensorMapOp>([](auto op) { return op.getWritten(); })
        .Case([&](AccessOpInterface op) {
          return llvm::any_of(op.getAccesses(), [&](const Access &access) {
            return access.writes && access.storage == view;
          });
        })
        .Default([](Operation *op) {
          return llvm::any_of(op->getResults(), [](Value result) {
            return isa<ViewType>(result.getType()) && isWritten(result);
          });
        });
  });
}

std::vector<bundle::Parameter> truchet::describeParameters(KernelOp kernel) {
  std::vector<bundle::Parameter> parameters;
  for (auto [index, argument] : llvm::enumerate(kernel.getArguments())) {
    bundle::Parameter &parameter = parameters.emplace_back();
    parameter.name = kernel.getArgumentName(index);
    auto view = dyn_cast<ViewType>(argument.getType());
    parameter.type = getHostType(argument);
    if (!view)
      continue;
    parameter.isTensor = true;
    for (int64_t extent : view.getShape())
      parameter.shape.push_back(
          ShapedType::isStatic(extent) ? std::optional(extent) : std::nullopt);
    parameter.unitStrideMode = kernel.getUnitStrideMode(index);
    parameter.alignment = kernel.getAlignment(index);
    for (KernelOp launch : kernel->getBlock()->getOps<KernelOp>())
      parameter.written |= isWritten(launch.getArgument(index));
  }
  return parameters;
}

/// A requirement lies in no launch, so it must say whose clusters it counts.
static void nameLaunch(Expression &expression, int64_t launch) {
  if (expression.kind == Expression::Kind::ResidentClusters)
    expression.value = launch;
  for (Expression &operand : expression.operands)
    nameLaunch(operand, launch);
}

/// Splits a conjunction, so that a failed requirement can show its two sides.
static LogicalResult addRequirements(Operation *op, Value condition,
                                     StringRef message,
                                     bundle::Bundle &bundle) {
  if (matchPattern(condition, m_One()))
    return success();
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    return success(
        succeeded(addRequirements(op, both.getLhs(), message, bundle)) &&
        succeeded(addRequirements(op, both.getRhs(), message, bundle)));
  FailureOr<bundle::Requirement> requirement = getHostRelation(condition, op);
  if (failed(requirement))
    return failure();
  Operation *kernel = op->getParentOfType<KernelOp>();
  int64_t launch =
      std::distance(kernel->getBlock()->begin(), kernel->getIterator());
  nameLaunch(requirement->left, launch);
  nameLaunch(requirement->right, launch);
  requirement->message = message;
  requirement->location = describeLocation(op->getLoc());
  bundle.requirements.push_back(std::move(*requirement));
  return success();
}

/// Takes the condition over from the device, if the host can compute it.
static LogicalResult takeOverGuard(GuardOp op, bundle::Bundle &bundle) {
  if (!findHostExpression(op.getCondition()))
    return success();
  if (failed(addRequirements(op, op.getCondition(), op.getMessage(), bundle)))
    return failure();
  op.replaceAllUsesWith(op.getSource());
  op.erase();
  return success();
}

static LogicalResult requireMergeable(RestrideOp op, bundle::Bundle &bundle) {
  if (op.getMerged().size() == 1)
    return success();
  FailureOr<ResolvedView> view = ResolvedView::getLogical(op);
  if (failed(view))
    return failure();
  Sketch sketch(op.getLoc());
  Value merges =
      buildMergeCondition(sketch.builder, *view, view->restrides.back());
  if (matchPattern(merges, m_Zero()) || !findHostExpression(merges))
    return op.emitError() << "these modes of '" << view->getName()
                          << "' cannot be merged, because the launch could not "
                             "tell that they follow one another in memory; "
                             "reshape the tensor first, and slice the result";
  // Only a reshape is known to be injective.
  std::string message = llvm::formatv(
      "the strides of '{0}' do not let these modes merge: {1}", view->getName(),
      op.getInjective()
          ? "a reshape needs them row-major, with no gaps"
          : "a layout counts with the first mode fastest, and no gaps; for a "
            "row-major tensor, write .reshape(-1).compose(...)");
  return addRequirements(op, merges, message, bundle);
}

static bool countsResidents(const Expression &expression) {
  return expression.kind == Expression::Kind::ResidentClusters ||
         llvm::any_of(expression.operands, countsResidents);
}

static LogicalResult addWorkspace(WorkspaceOp op, bundle::Bundle &bundle) {
  bundle::Workspace workspace{op.getName().str(), getHostType(op)};
  for (auto [mode, extent] : llvm::enumerate(op.getType().getShape())) {
    FailureOr<Expression> expression =
        Expression{Expression::Kind::Constant, extent};
    if (ShapedType::isDynamic(extent))
      expression = getHostExpression(cast<Value>(op.getExtent(mode)), op);
    if (failed(expression))
      return failure();
    if (op->getParentOp()->getPrevNode() && countsResidents(*expression))
      return op.emitError() << "only a workspace of the first launch alone can "
                               "depend on the resident clusters";
    workspace.shape.push_back(std::move(*expression));
  }
  unsigned index = getTensorIndex(op) - bundle.parameters.size();
  if (index < bundle.workspaces.size()) {
    const bundle::Workspace &earlier = bundle.workspaces[index];
    if (earlier.type == workspace.type &&
        earlier.shape.size() == workspace.shape.size())
      return success();
    return op.emitError() << "an earlier launch gives workspace '"
                          << op.getName() << "' another type or rank";
  }
  if (op.getZeroed())
    bundle.steps.emplace_back(bundle::ZeroStep{index});
  bundle.workspaces.push_back(std::move(workspace));
  return success();
}

LogicalResult truchet::describeHostCode(KernelOp kernel, bundle::Bundle &bundle,
                                        bundle::LaunchStep &launch) {
  for (auto [axis, extent] : llvm::enumerate(kernel.getCluster())) {
    launch.cluster[axis] = extent;
    launch.grid[axis] = {Expression::Kind::Constant, extent};
  }
  for (GridOp grid : kernel.getOps<GridOp>()) {
    for (auto [axis, extent] : llvm::enumerate(grid.getExtents())) {
      FailureOr<Expression> expression = getHostExpression(extent, grid);
      if (failed(expression))
        return failure();
      launch.grid[axis] = std::move(*expression);
    }
  }
  for (WorkspaceOp op : kernel.getOps<WorkspaceOp>())
    if (failed(addWorkspace(op, bundle)))
      return failure();
  for (RequireOp op : kernel.getOps<RequireOp>())
    if (failed(addRequirements(op, op.getCondition(), op.getMessage(), bundle)))
      return failure();
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto guard = dyn_cast<GuardOp>(op))
      return takeOverGuard(guard, bundle);
    if (auto restride = dyn_cast<RestrideOp>(op))
      return requireMergeable(restride, bundle);
    return success();
  });
  return failure(result.wasInterrupted());
}

/// An op in a few words, such as "wait mma pending 1".
static std::string describeKind(Operation *op) {
  std::string name = op->getName().stripDialect().str();
  return TypeSwitch<Operation *, std::string>(op)
      .Case([&](WaitOp wait) {
        return llvm::formatv("{0} {1} pending {2}", name,
                             stringifyEnum(wait.getQueue()), wait.getPending())
            .str();
      })
      .Case([&](FenceProxyOp fence) {
        return name + " " + stringifyEnum(fence.getSpace()).str();
      })
      .Case([&](FenceTensorOp fence) {
        return name + " " + stringifyEnum(fence.getSide()).str();
      })
      .Case([&](BarrierOp sync) {
        return name + " " + stringifyEnum(sync.getGroup()).str();
      })
      .Default([&](Operation *) { return name; });
}

/// Lists the ops that have a reason. A lowering does not pass one on, so each
/// is seen after one stage only.
static void describeInsertions(KernelOp kernel, bundle::Bundle &bundle) {
  kernel.walk([&](Operation *op) {
    if (auto reason = op->getAttrOfType<StringAttr>("reason"))
      bundle.insertions.push_back(
          {describeKind(op), reason.str(), describeLocation(op->getLoc())});
  });
}

/// The peak of the role whose tiles take the greatest share of its registers.
static std::vector<std::string> describePeakPressure(KernelOp kernel) {
  LocationAttr peak;
  double greatest = 0;
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    RegisterPressure pressure = estimateRegisterPressure(role);
    // Either every role has a budget, or all have equally many registers.
    double share =
        double(pressure.tiles) / double(role.getRegisters().value_or(1));
    if (pressure.peak && share > greatest) {
      greatest = share;
      peak = pressure.peak;
    }
  }
  if (!peak)
    return {};
  std::vector<std::string> places = {describeLocation(peak)};
  appendCallers(peak, places);
  return places;
}

void truchet::describeSchedule(KernelOp kernel, bundle::Bundle &bundle,
                               bundle::LaunchStep &launch) {
  launch.threads = *kernel.getThreads();
  launch.sharedBytes = *kernel.getSharedBytes();
  auto range = [](const Twine &name, uint64_t begin, uint64_t size) {
    return bundle::NamedRange{name.str(), static_cast<unsigned>(begin),
                              static_cast<unsigned>(size)};
  };
  for (RoleOp role : kernel.getOps<RoleOp>())
    launch.roles.push_back(range(role.getName(), *role.getFirstWarp(),
                                 role.getWarps() * role.getCopies()));
  // Without a role, nothing would wait for the previous launch.
  launch.isDependent = kernel.getDependentLaunch() && !launch.roles.empty();
  for (SharedOp buffer : kernel.getOps<SharedOp>())
    launch.buffers.push_back(range(
        buffer.getName(), *buffer.getOffset(),
        buffer.getType().getBytes(buffer.getLayout()->getValue().cosize())));
  for (BarriersOp barriers : kernel.getOps<BarriersOp>())
    launch.barriers.push_back(range(barriers.getName(), *barriers.getOffset(),
                                    barriers.getSize() * mbarrierBytes));
  launch.peakPressure = describePeakPressure(kernel);
  describeInsertions(kernel, bundle);
}

static bundle::TensorMap describeTensorMap(TensorMapOp op) {
  bundle::TensorMap map;
  map.parameter = getTensorIndex(op.getTensor());
  for (int64_t mode : op.getModes()) {
    if (!map.extents.empty())
      map.strides.push_back({Expression::Kind::Stride, mode, map.parameter});
    map.extents.push_back({Expression::Kind::Extent, mode, map.parameter});
  }
  if (DictionaryAttr attribute = op.getRecipeAttr()) {
    MapRecipe recipe = MapRecipe::get(attribute);
    map.extents = std::move(recipe.extents);
    map.strides = std::move(recipe.strides);
  }
  map.box.assign(op.getBox().begin(), op.getBox().end());
  map.swizzleBytes = op.getSwizzle();
  map.hasGaps = op.getGaps();
  auto constant = [](int64_t value) {
    return Expression{Expression::Kind::Constant, value};
  };
  if (std::optional<uint64_t> length = op.getRowLength()) {
    Expression cut{Expression::Kind::Min};
    cut.operands = {map.extents.front(), constant(*length)};
    map.extents.front() = std::move(cut);
  }
  if (!op.getSliding())
    return map;
  // With these extents the map's last element is 2^64 bytes past the tensor's,
  // so the map still seems as large as the tensor. Through one that seems
  // larger, Blackwell has been seen to touch 128 KiB from a small tensor's
  // start.
  constexpr int64_t base = TensorMapOp::digitBase;
  int64_t unit = op.getTensor().getType().getElementsIn(tmaGlobalAlignment);
  llvm::append_values(map.extents, constant(base + 1), constant(base));
  llvm::append_values(map.strides, constant(unit), constant(unit * base));
  llvm::append_values(map.box, 1u, 1u);
  return map;
}

/// A TMA store clips a row only to whole 16 bytes, and would overwrite whatever
/// follows one that ends in between.
static bundle::Requirement requireWholeChunks(TensorMapOp op,
                                              const bundle::TensorMap &map) {
  int64_t elements = op.getTensor().getType().getElementsIn(tmaGlobalAlignment);
  Expression rest{Expression::Kind::Mod};
  rest.operands = {map.extents.front(), {Expression::Kind::Constant, elements}};
  return {rest,
          bundle::Requirement::Relation::Equal,
          {Expression::Kind::Constant, 0},
          "TMA stores whole multiples of 16 bytes along a row, so pad the "
          "tensor or store from registers",
          describeLocation(op.getLoc())};
}

static EntryArgument describeArgument(Value value, bundle::Bundle &bundle) {
  using enum EntryArgument::Kind;
  Operation *op = value.getDefiningOp();
  if (!op)
    return {Scalar, getTensorIndex(value)};
  if (auto address = dyn_cast<AddressOp>(op))
    return {Address, getTensorIndex(address.getTensor())};
  if (auto map = dyn_cast<TensorMapOp>(op)) {
    bundle.tensorMaps.push_back(describeTensorMap(map));
    if (DictionaryAttr recipe = map.getRecipeAttr())
      for (MapRecipe known = MapRecipe::get(recipe);
           const auto &[remainder, message] : known.conditions)
        bundle.requirements.push_back({remainder,
                                       bundle::Requirement::Relation::Equal,
                                       {Expression::Kind::Constant, 0},
                                       message,
                                       describeLocation(map.getLoc())});
    if (map.getWritten())
      bundle.requirements.push_back(
          requireWholeChunks(map, bundle.tensorMaps.back()));
    return {TensorMap, static_cast<unsigned>(bundle.tensorMaps.size() - 1)};
  }
  return {value.getType().isInteger(32) ? Int32 : Int64, 0,
          *getHostExpression(value, op)};
}

void truchet::describeEntry(KernelOp kernel, bundle::Bundle &bundle,
                            bundle::LaunchStep &launch) {
  launch.entry = getEntryName(kernel);
  describeInsertions(kernel, bundle);
  for (const EntryParameter &parameter : getEntryParameters(kernel))
    launch.arguments.push_back(describeArgument(parameter.front(), bundle));
}
