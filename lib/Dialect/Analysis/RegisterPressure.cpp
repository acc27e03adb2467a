//===- RegisterPressure.cpp - The registers that a role needs -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/RegisterPressure.h"

#include "truchet/Dialect/Analysis/Lifetimes.h"
#include "truchet/Dialect/IR/Mma.h"

#include "mlir/Dialect/UB/IR/UBOps.h"

#include <map>

using namespace mlir;
using namespace truchet;

static bool isAccumulator(Value value) {
  return value.getDefiningOp<AccumulatorOp>();
}

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

static int64_t countRegisters(Value value) {
  constexpr int64_t registerBits = 32;
  if (isAccumulator(value))
    return MmaTiling::of(value).getAccumulatorLayout().getNumValues();
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  if (!tile || !tile.getEncoding())
    return 0;
  return llvm::divideCeil(getTileLayout(tile).getNumValues() *
                              tile.getElementTypeBitWidth(),
                          registerBits);
}

/// Whether each element of `tile` is used up as soon as it is made.
static bool isConsumedAtOnce(Value tile) {
  Operation *op = tile.getDefiningOp();
  if (!op || !op->hasTrait<OpTrait::Elementwise>() || !tile.hasOneUse())
    return false;
  Operation *user = *tile.user_begin();
  return user->getBlock() == op->getBlock() &&
         (user->hasTrait<OpTrait::Elementwise>() || isa<StoreOp>(user));
}

namespace {
class Estimator {
public:
  explicit Estimator(RoleOp role) : role(role), timeline(role) {}
  RegisterPressure run();

private:
  bool takesNoRegisters(Value value);
  int64_t findLastUse(Value value);
  void add(Value value, int64_t birth);

  RoleOp role;
  Timeline timeline;
  /// The tiles whose elements are copies of a few registers.
  DenseSet<Value> repeated;
  /// By how much the count changes at each time.
  std::map<int64_t, int64_t> changes;
  /// A tile that becomes live at each time at which any does.
  DenseMap<int64_t, Value> births;
  RegisterPressure pressure;
};
} // namespace

bool Estimator::takesNoRegisters(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return false;
  auto isRepeated = [&](Value operand) {
    return !isTile(operand) || repeated.contains(operand);
  };
  if (isa<arith::ConstantOp, ub::PoisonOp, SplatOp, IotaOp, BroadcastOp>(op) ||
      (op->hasTrait<OpTrait::Elementwise>() &&
       llvm::all_of(op->getOperands(), isRepeated))) {
    repeated.insert(value);
    return true;
  }
  return isConsumedAtOnce(value);
}

/// A value is live until its last use, and through any region that uses it.
int64_t Estimator::findLastUse(Value value) {
  int64_t last = 0;
  for (Operation *user : value.getUsers()) {
    Operation *outer = value.getParentBlock()->findAncestorOpInBlock(*user);
    Lifetime span = timeline.getSpan(outer);
    last = std::max(last, outer == user ? span.first : span.last);
  }
  return last;
}

void Estimator::add(Value value, int64_t birth) {
  int64_t registers = countRegisters(value);
  if (registers == 0 || value.use_empty() || takesNoRegisters(value))
    return;
  pressure.largest = std::max(pressure.largest, registers);
  if (isAccumulator(value))
    birth = timeline
                .getLifetime(value.getParentBlock(),
                             llvm::to_vector(value.getUsers()))
                .first;
  // What is read from an accumulator stays in its registers.
  if (auto load = value.getDefiningOp<LoadOp>();
      load && isAccumulator(load.getSource()))
    birth = findLastUse(load.getSource());
  int64_t death = findLastUse(value);
  if (death <= birth)
    return;
  births.try_emplace(birth, value);
  changes[birth] += registers;
  changes[death] -= registers;
}

RegisterPressure Estimator::run() {
  role.walk<WalkOrder::PreOrder>([&](Operation *op) {
    Lifetime span = timeline.getSpan(op);
    for (Value result : op->getResults())
      add(result, span.last);
    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        if (isTile(argument))
          add(argument, timeline.getSpan(&region.front().front()).first - 1);
  });
  int64_t live = 0;
  for (auto [time, change] : changes) {
    live += change;
    if (live <= pressure.tiles)
      continue;
    pressure.tiles = live;
    pressure.peak = births.at(time).getLoc();
  }
  pressure.tiles = std::max(pressure.tiles, pressure.largest);
  return pressure;
}

RegisterPressure truchet::estimateRegisterPressure(RoleOp role) {
  return Estimator(role).run();
}
