//===- Elections.cpp - No op is lost by an election -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Convergence settles nearly every op. Where it cannot, the question is put for
// the very threads that one stands for, since `if thread_id() == 0` loses
// nothing, and warps that hold the same elements vote alike.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Elections.h"

#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/IR/Actors.h"

#include "mlir/IR/Matchers.h"
#include "llvm/Support/Regex.h"

#include <map>
#include <set>

using namespace mlir;
using namespace truchet;

namespace {
/// Indices within a copy of the role, in rising order.
using Threads = SmallVector<int64_t>;

/// Why one thread cannot stand for the others.
struct Dissent {
  /// A branch or loop that it may not enter as they do; null if they differ in
  /// an operand.
  Operation *control;
};

/// A value that is one of two, as `a and b` is.
struct Choice {
  Value condition, ifTrue, ifFalse;

  Value get(bool outcome) const { return outcome ? ifTrue : ifFalse; }
};

class Elections {
public:
  Elections(RoleOp role, const Convergence &convergence)
      : role(role), convergence(convergence) {
    role.walk([&](Operation *op) {
      forEachCarried(
          op, [&](Value from, Value to) { sources[to].push_back(from); });
    });
  }
  LogicalResult check(Operation *op);

private:
  std::optional<int64_t> getIndex(Value value, int64_t thread);
  Attribute fold(Value value, int64_t thread);
  Attribute evaluate(Value value, int64_t thread);
  bool isKnown(Value condition, bool outcome, int64_t thread);
  bool agree(ValueRange values, ArrayRef<int64_t> threads);
  bool firstEnters(Value condition, bool outcome, ArrayRef<int64_t> threads);
  void keepEntering(Value condition, bool outcome, Threads &threads);
  std::optional<Dissent> findDissent(Operation *op, Threads threads);
  std::optional<Dissent> findDissent(Operation *op, Group group,
                                     const std::optional<TileLayout> &layout);

  RoleOp role;
  const Convergence &convergence;
  /// What control flow passes to each carried value.
  DenseMap<Value, SmallVector<Value>> sources;
  DenseMap<std::pair<Value, int64_t>, Attribute> constants;
};
} // namespace

static Operation *getOwner(Value value) {
  Operation *op = value.getDefiningOp();
  return op ? op : value.getParentBlock()->getParentOp();
}

static std::optional<Choice> getChoice(Value value) {
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    return Choice{select.getCondition(), select.getTrueValue(),
                  select.getFalseValue()};
  auto branch = value.getDefiningOp<scf::IfOp>();
  if (!branch)
    return std::nullopt;
  unsigned index = cast<OpResult>(value).getResultNumber();
  return Choice{branch.getCondition(), branch.thenYield().getOperand(index),
                branch.elseYield().getOperand(index)};
}

static bool movesRegister(InlinePtxOp op, StringRef name) {
  return llvm::Regex(("^ *mov\\.[usb]32 +\\$0, *%" + name + " *; *$").str())
      .match(op.getText());
}

/// `value` in `thread`, if it is one of the indices that tell threads apart.
std::optional<int64_t> Elections::getIndex(Value value, int64_t thread) {
  Operation *op = getOwner(value);
  if (isa<ThreadIdOp>(op))
    return thread;
  if (op->hasTrait<GivesWarpIndex>())
    return thread / threadsPerWarp;
  if (auto elect = dyn_cast<ElectOp>(op))
    return thread % countThreads(elect.getGroup(), role) == 0;
  auto ptx = dyn_cast<InlinePtxOp>(op);
  if (!ptx || !value.getType().isInteger(32))
    return std::nullopt;
  if (movesRegister(ptx, "laneid"))
    return thread % threadsPerWarp;
  if (movesRegister(ptx, "tid\\.x") && role.getCopies() == 1 &&
      role.getFirstWarp())
    return *role.getFirstWarp() * threadsPerWarp + thread;
  return std::nullopt;
}

Attribute Elections::fold(Value value, int64_t thread) {
  if (!value.getType().isInteger())
    return {};
  if (std::optional<int64_t> index = getIndex(value, thread))
    return IntegerAttr::get(value.getType(), *index);
  if (std::optional<Choice> choice = getChoice(value)) {
    for (bool arm : {true, false})
      if (isKnown(choice->condition, arm, thread))
        return evaluate(choice->get(arm), thread);
    return {};
  }
  Operation *op = value.getDefiningOp();
  if (!op || !isa<arith::ArithDialect>(op->getDialect()) ||
      op->getNumResults() != 1)
    return {};
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    operands.push_back(evaluate(operand, thread));
  // Folding may rewrite an op in place.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> results;
  if (failed(copy.get()->fold(operands, results)) || results.empty())
    return {};
  if (auto same = dyn_cast<Value>(results.front()))
    return evaluate(same, thread);
  return dyn_cast<IntegerAttr>(cast<Attribute>(results.front()));
}

/// The integer that `value` always is in `thread`, or null.
Attribute Elections::evaluate(Value value, int64_t thread) {
  if (auto found = constants.find({value, thread}); found != constants.end())
    return found->second;
  Attribute constant = fold(value, thread);
  return constants[{value, thread}] = constant;
}

bool Elections::isKnown(Value condition, bool outcome, int64_t thread) {
  auto constant = cast_if_present<IntegerAttr>(evaluate(condition, thread));
  return constant && constant.getValue().getBoolValue() == outcome;
}

/// Whether the warps of `threads` all hold the same elements of `tile`.
static bool holdSameElements(Value tile, ArrayRef<int64_t> threads) {
  if (!cast<RankedTensorType>(tile.getType()).getEncoding())
    return false;
  TileLayout layout = getTileLayout(tile.getType());
  std::map<int64_t, std::set<Coordinate>> starts;
  for (int64_t thread : threads)
    starts.try_emplace(thread / threadsPerWarp);
  for (auto &[warp, held] : starts)
    for (int64_t lane : llvm::seq<int64_t>(threadsPerWarp))
      held.insert(layout.getThreadCoordinate((warp * threadsPerWarp + lane) %
                                             layout.getNumThreads()));
  return llvm::all_equal(llvm::make_second_range(starts));
}

/// Whether nothing that `values` follow from differs among `threads`.
bool Elections::agree(ValueRange values, ArrayRef<int64_t> threads) {
  if (threads.size() <= 1)
    return true;
  bool inOneWarp =
      threads.front() / threadsPerWarp == threads.back() / threadsPerWarp;
  Group group = inOneWarp ? Group::Warp : Group::Role;
  SetVector<Value> origins(llvm::from_range, values);
  for (size_t next = 0; next < origins.size(); ++next) {
    Value value = origins[next];
    if (convergence.getAgreement(value) >= group)
      continue;
    Attribute first = evaluate(value, threads.front());
    if (first && llvm::all_of(threads, [&](int64_t thread) {
          return evaluate(value, thread) == first;
        }))
      continue;
    Operation *op = getOwner(value);
    auto vote = dyn_cast<VoteOp>(op);
    if (vote ? !holdSameElements(vote.getSource(), threads)
             : getOwnAgreement(op) < group)
      return false;
    origins.insert_range(getConditions(op));
    origins.insert_range(sources.lookup(value));
  }
  return true;
}

/// Whether `condition` has `outcome` in the first of `threads` if in any.
bool Elections::firstEnters(Value condition, bool outcome,
                            ArrayRef<int64_t> threads) {
  if (isKnown(condition, outcome, threads.front()) || agree(condition, threads))
    return true;
  if (std::optional<Choice> choice = getChoice(condition))
    return llvm::all_of(std::array{true, false}, [&](bool arm) {
      Threads entering(threads);
      keepEntering(choice->condition, arm, entering);
      keepEntering(choice->get(arm), outcome, entering);
      return entering.empty() ||
             (firstEnters(choice->condition, arm, threads) &&
              firstEnters(choice->get(arm), outcome, threads));
    });
  Operation *op = getOwner(condition);
  if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
    return firstEnters(op->getOperand(0), !outcome, threads);
  if (isa<arith::AndIOp, arith::OrIOp>(op)) {
    bool oneSuffices = isa<arith::OrIOp>(op) == outcome;
    auto decides = [&](Value part) {
      return oneSuffices && isKnown(part, outcome, threads.front());
    };
    return llvm::any_of(op->getOperands(), decides) ||
           llvm::all_of(op->getOperands(), [&](Value part) {
             return firstEnters(part, outcome, threads);
           });
  }
  // The first thread has the least index.
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare)
    return false;
  using Predicate = arith::CmpIPredicate;
  Predicate holds = outcome ? compare.getPredicate()
                            : arith::invertPredicate(compare.getPredicate());
  if (holds == Predicate::eq || holds == Predicate::ne)
    return false;
  Value less = compare.getLhs(), greater = compare.getRhs();
  if (llvm::is_contained(
          {Predicate::sgt, Predicate::sge, Predicate::ugt, Predicate::uge},
          holds))
    std::swap(less, greater);
  Operation *index = getOwner(less);
  return (isa<ThreadIdOp>(index) || index->hasTrait<GivesWarpIndex>()) &&
         agree(greater, threads);
}

/// Drops the threads in which `condition` cannot have `outcome`.
void Elections::keepEntering(Value condition, bool outcome, Threads &threads) {
  llvm::erase_if(threads, [&](int64_t thread) {
    return isKnown(condition, !outcome, thread);
  });
  Operation *op = getOwner(condition);
  if (outcome ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))
    for (Value part : op->getOperands())
      keepEntering(part, outcome, threads);
}

/// Whether the threads that do `op` are spread over the group, so that the
/// first alone is not enough.
static bool takesWholeGroup(Operation *op) {
  auto arrive = dyn_cast<ArriveOp>(op);
  if (!arrive)
    return isa<BarrierOp>(op);
  auto cluster = op->getParentOfType<KernelOp>().getCluster();
  return llvm::any_of(arrive.getAcross(),
                      [&](int64_t axis) { return cluster[axis] > 1; });
}

/// The first of `threads` does `op` for them all.
std::optional<Dissent> Elections::findDissent(Operation *op, Threads threads) {
  auto follow = [&](Value condition, bool outcome) {
    Threads entering = threads;
    keepEntering(condition, outcome, entering);
    bool covered =
        entering.empty() ||
        (takesWholeGroup(op) ? agree(condition, threads)
                             : firstEnters(condition, outcome, threads));
    threads = std::move(entering);
    return covered;
  };
  SmallVector<Region *> regions;
  for (Operation *inner = op; inner->getParentOp() != role;
       inner = inner->getParentOp())
    regions.push_back(inner->getParentRegion());
  for (Region *region : llvm::reverse(regions)) {
    Operation *control = region->getParentOp();
    if (auto scope = dyn_cast<EachWarpOp>(control)) {
      llvm::erase_if(threads, [&](int64_t thread) {
        return thread / threadsPerWarp >= int64_t(scope.getWarps());
      });
    } else if (auto branch = dyn_cast<scf::IfOp>(control)) {
      if (!follow(branch.getCondition(), region == &branch.getThenRegion()))
        return Dissent{control};
    } else if (!agree(getConditions(control), threads)) {
      return Dissent{control};
    }
  }
  SmallVector<Value> operands(op->getOperands());
  if (auto arrive = dyn_cast<ArriveOp>(op); arrive && arrive.getCondition()) {
    if (!follow(arrive.getCondition(), true))
      return Dissent{nullptr};
    operands = {arrive.getIndex()};
  }
  if (!agree(operands, threads))
    return Dissent{nullptr};
  return std::nullopt;
}

/// One thread does `op` for each `group`, or with a `layout`, for those in the
/// group that hold the same elements.
std::optional<Dissent>
Elections::findDissent(Operation *op, Group group,
                       const std::optional<TileLayout> &layout) {
  if (group == Group::Thread ||
      (!convergence.findDivergence(op, group) &&
       llvm::all_of(op->getOperands(), [&](Value operand) {
         return convergence.getAgreement(operand) >= group;
       })))
    return std::nullopt;
  int64_t size = countThreads(group, role);
  std::map<std::pair<int64_t, Coordinate>, Threads> electorates;
  for (int64_t thread : llvm::seq<int64_t>(role.getThreads())) {
    Coordinate held;
    if (layout)
      held = layout->getThreadCoordinate(thread % size);
    electorates[{thread / size, held}].push_back(thread);
  }
  for (const Threads &threads : llvm::make_second_range(electorates))
    if (std::optional<Dissent> dissent = findDissent(op, threads))
      return dissent;
  return std::nullopt;
}

static StringRef getCure(Operation *op, bool replicated) {
  if (replicated)
    return "decide by a reduction, such as mask.any(), on which all agree, or "
           "give each warp its own tile within tr.each_warp";
  if (isa<WriteOpInterface>(op))
    return "decide by a reduction, such as mask.any(), on which all agree, or "
           "have each warp act within tr.each_warp, or each thread by "
           "raw.store or raw.atomic";
  if (isa<ArriveOp>(op))
    return "arrive by a smaller group";
  return "use only conditions and operands on which all agree, or a role of "
         "its own";
}

LogicalResult Elections::check(Operation *op) {
  // The barriers by which a result is shared, even in a manual role.
  if (auto barrier = dyn_cast<BarrierOp>(op); barrier && barrier.getReason()) {
    std::optional<Dissent> dissent = findDissent(op, barrier.getGroup(), {});
    if (!dissent)
      return success();
    InFlightDiagnostic error = op->emitError()
                               << "this needs a barrier, because "
                               << *barrier.getReason()
                               << "; move it out of the condition";
    error.attachNote(dissent->control->getLoc())
        << "only some threads may enter here";
    return error;
  }

  std::optional<TileLayout> layout = getReplicatedLayout(op);
  Group group = layout ? getScope(op) : getElectorate(op);
  std::optional<Dissent> dissent = findDissent(op, group, layout);
  if (!dissent)
    return success();
  if (auto print = dyn_cast<PrintOp>(op); print && !layout) {
    bool lanesDiffer = findDissent(op, Group::Warp, {}).has_value();
    setElectorate(print, lanesDiffer ? Group::Thread : Group::Warp);
    return success();
  }

  InFlightDiagnostic error = op->emitError();
  if (layout)
    error << "several threads hold each element of this tile, and the first "
             "does this for them all";
  else if (group == Group::Role)
    error << "one thread does this for all of role '" << role.getName() << "'";
  else
    error << "one thread does this for all of its " << stringifyEnum(group);
  error << (dissent->control ? ", but it may not get here when others do; "
                             : ", but they may differ in its operands; ")
        << getCure(op, layout.has_value());
  if (dissent->control)
    error.attachNote(dissent->control->getLoc())
        << "only some threads may enter here";
  return error;
}

LogicalResult truchet::checkElections(RoleOp role,
                                      const Convergence &convergence) {
  if (convergence.isUniform())
    return success();
  Elections elections(role, convergence);
  WalkResult result = role.getBody()->walk(
      [&](Operation *op) { return WalkResult(elections.check(op)); });
  return failure(result.wasInterrupted());
}
