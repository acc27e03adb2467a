//===- RingCapacity.cpp - Enough stages for what is held ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Lags must add up to less than the stages, but a sum alone would refuse rings
// that work: a short loop ends before its lag is felt, lags in different loops
// need not meet, and two roles can pass two stages back and forth as a pair. So
// the acquires and releases of each holder are listed, and played against one
// another. A loop whose trips are not known is taken to be long. Last, all the
// rings are played together, since a role may hold a stage of one while it
// waits for another.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/RingCapacity.h"

#include "truchet/Dialect/Analysis/RingUses.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;

/// Bounds the work for one script, which then ends early.
static constexpr int64_t maxTrips = 1024;

namespace {
/// The `number`th stage that a holding takes.
struct Hold {
  const Holding *holding;
  int64_t number;
  Operation *acquire;
};

struct Step {
  Hold hold;
  bool releases;
};

/// What a role does with a ring, in order.
struct Script {
  SmallVector<Step, 0> steps;
  /// How many steps come before the end of the first loop or branch whose
  /// stages could only be guessed.
  std::optional<size_t> sureSteps;
  bool isCut = false;

  bool goesOnAfterGuess() const {
    return sureSteps && llvm::any_of(ArrayRef(steps).drop_front(*sureSteps),
                                     [](Step step) { return !step.releases; });
  }
  void dropGuesses() { steps.truncate(sureSteps.value_or(steps.size())); }
};

/// How many trips a loop is given, if that is not known.
enum class Guess : uint8_t {
  /// All get the same number.
  Alike,
  /// That number is put into their bounds, so `n // 2` gets half as many.
  FromBounds,
};

/// Follows one path through a role, for one or several of its holdings.
class ScriptWriter {
public:
  ScriptWriter(ArrayRef<const Holding *> holdings, int64_t longTrips,
               Guess guess = Guess::Alike);
  Script write() &&;

private:
  void pass(ValueRange from, ValueRange to);
  void endGuess();
  void visit(Block &block);
  void visitArm(scf::IfOp branch, Region &arm);
  void visitBranch(scf::IfOp branch);
  void visitLoop(LoopLikeOpInterface loop);

  ArrayRef<const Holding *> holdings;
  int64_t longTrips, trips = 0;
  Guess guess;
  /// The acquires and releases, and the ops round them.
  DenseSet<Operation *> relevant;
  DenseMap<Operation *, const Holding *> holdingOfAcquire;
  DenseMap<Operation *, Region *> chosenArms;
  DenseMap<Value, Hold> held;
  DenseMap<const Holding *, int64_t> taken;
  /// The most stages that were held during an acquire.
  size_t peak = 0;
  /// Whether a stage is kept all through a loop that may well be short.
  bool keepsThroughGuess = false;
  Script script;
};

/// Where a script has got to.
struct Player {
  ArrayRef<Step> rest;
  SmallVector<Hold> held;
};

/// Plays the scripts of one copy of each ring.
class Rehearsal {
public:
  Rehearsal(ArrayRef<const Holding *> holdings, ArrayRef<Script> scripts);
  /// Players of which each waits for the next, and the last for the first.
  SmallVector<const Player *> findDeadlock();

private:
  SmallVector<const Holding *> getAwaited(const Hold &hold);
  bool advance(Player &player);

  ArrayRef<const Holding *> holdings;
  SmallVector<Player> players;
  DenseMap<const Holding *, const Player *> playerOfHolding;
  DenseSet<std::pair<const Holding *, int64_t>> released;
};
} // namespace

//===----------------------------------------------------------------------===//
// Scripts
//===----------------------------------------------------------------------===//

ScriptWriter::ScriptWriter(ArrayRef<const Holding *> holdings,
                           int64_t longTrips, Guess guess)
    : holdings(holdings), longTrips(longTrips), guess(guess) {
  auto mark = [&](Operation *op) {
    for (; !isa<RoleOp>(op); op = op->getParentOp())
      relevant.insert(op);
  };
  for (const Holding *holding : holdings) {
    for (AcquireOp acquire : holding->acquires) {
      mark(acquire);
      holdingOfAcquire[acquire] = holding;
    }
    llvm::for_each(holding->releases, mark);
  }
}

Script ScriptWriter::write() && {
  visit(*RoleOp(holdings.front()->role).getBody());
  if (keepsThroughGuess) {
    // Count the stages that are held, but not how far the others run ahead.
    DenseMap<const Holding *, int64_t> releases;
    for (Step &step : script.steps)
      if (step.releases)
        step.hold.number = releases[step.hold.holding]++;
  }
  return std::move(script);
}

void ScriptWriter::pass(ValueRange from, ValueRange to) {
  SmallVector<std::pair<Value, Hold>> renamed;
  for (auto [source, target] : llvm::zip_equal(from, to))
    if (auto found = held.find(source); found != held.end()) {
      renamed.emplace_back(target, found->second);
      held.erase(found);
    }
  held.insert_range(renamed);
}

void ScriptWriter::endGuess() {
  if (!script.sureSteps)
    script.sureSteps = script.steps.size();
}

void ScriptWriter::visit(Block &block) {
  for (Operation &op : block) {
    if (script.isCut)
      return;
    if (!relevant.contains(&op)) {
      // Stages may pass through an op that does nothing with them.
      if (auto loop = dyn_cast<LoopLikeOpInterface>(op);
          loop && llvm::any_of(loop.getInits(), [&](Value value) {
            return held.contains(value);
          }))
        visitLoop(loop);
      else if (auto branch = dyn_cast<scf::IfOp>(op);
               branch && branch.getNumResults() != 0 && !held.empty())
        visitArm(branch, branch.getThenRegion());
    } else if (auto acquire = dyn_cast<AcquireOp>(op)) {
      const Holding *holding = holdingOfAcquire.at(acquire);
      Hold hold{holding, taken[holding]++, acquire};
      peak = std::max<size_t>(peak, held.size());
      held[acquire.getStage()] = hold;
      script.steps.push_back({hold, /*releases=*/false});
    } else if (auto release = dyn_cast<ReleaseOp>(op)) {
      if (auto found = held.find(release.getStage()); found != held.end()) {
        script.steps.push_back({found->second, /*releases=*/true});
        held.erase(found);
      }
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      visitBranch(branch);
    } else {
      visitLoop(cast<LoopLikeOpInterface>(op));
    }
  }
}

void ScriptWriter::visitArm(scf::IfOp branch, Region &arm) {
  visit(arm.front());
  pass(arm.front().back().getOperands(), branch.getResults());
}

/// Takes the arm that uses the ring, or of two the one that holds less.
void ScriptWriter::visitBranch(scf::IfOp branch) {
  // How far one holding is ahead of another would be a guess.
  if (holdings.size() > 1) {
    script.isCut = true;
    return;
  }
  if (!chosenArms.contains(branch)) {
    std::optional<size_t> least;
    for (Region &arm : branch->getRegions()) {
      if (llvm::none_of(arm.getOps(),
                        [&](Operation &op) { return relevant.contains(&op); }))
        continue;
      ScriptWriter trial = *this;
      trial.peak = 0;
      trial.visitArm(branch, arm);
      if (!least || trial.peak < *least) {
        least = trial.peak;
        chosenArms[branch] = &arm;
      }
    }
  }
  visitArm(branch, *chosenArms.at(branch));
  endGuess();
}

/// A constant that `value` cannot exceed.
static std::optional<int64_t> getLimit(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::MinSIOp, arith::MinUIOp, arith::AndIOp>(op))
    if (auto limit = getConstantIntValue(op->getOperand(1)); limit >= 0)
      return limit;
  if (isa_and_present<arith::RemSIOp, arith::RemUIOp>(op))
    if (auto divisor = getConstantIntValue(op->getOperand(1)); divisor > 0)
      return *divisor - 1;
  return getConstantIntValue(value);
}

/// What `value` would be if all that it is counted from were `unknown`.
static int64_t estimate(Value value, int64_t unknown) {
  Operation *op = value.getDefiningOp();
  std::optional<int64_t> constant;
  if (op && op->getNumOperands() == 2)
    constant = getConstantIntValue(op->getOperand(1));
  if (!constant || *constant < -maxTrips || *constant > maxTrips)
    return getConstantIntValue(value).value_or(unknown);
  int64_t first =
      std::clamp(estimate(op->getOperand(0), unknown), -maxTrips, maxTrips);
  if (isa<arith::AddIOp>(op))
    return first + *constant;
  if (isa<arith::SubIOp>(op))
    return first - *constant;
  if (isa<arith::MulIOp>(op))
    return first * *constant;
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(op) &&
      *constant > 0)
    return first / *constant;
  if (isa<arith::ShRSIOp, arith::ShRUIOp>(op) && *constant >= 0 &&
      *constant < 32)
    return first >> *constant;
  return unknown;
}

static std::optional<int64_t> getMostTrips(scf::ForOp loop) {
  std::optional<int64_t> start = getConstantIntValue(loop.getLowerBound());
  std::optional<int64_t> stop = getLimit(loop.getUpperBound());
  std::optional<int64_t> step = getConstantIntValue(loop.getStep());
  int64_t span = 0;
  if (!start || !stop || step <= 0 || llvm::SubOverflow(*stop, *start, span))
    return std::nullopt;
  return llvm::divideCeilSigned(span, *step);
}

void ScriptWriter::visitLoop(LoopLikeOpInterface loop) {
  auto forLoop = dyn_cast<scf::ForOp>(*loop);
  auto whileLoop = dyn_cast<scf::WhileOp>(*loop);
  std::optional<int64_t> most = forLoop ? getMostTrips(forLoop) : std::nullopt;
  bool isUsed = relevant.contains(loop);
  bool isGuess =
      isUsed && !(most && getConstantIntValue(forLoop.getUpperBound()));
  int64_t count = isUsed ? most.value_or(longTrips) : 0;
  if (isUsed && !most && forLoop && guess == Guess::FromBounds)
    count = llvm::divideCeilSigned(
        std::clamp(estimate(forLoop.getUpperBound(), longTrips), {}, maxTrips) -
            std::clamp(estimate(forLoop.getLowerBound(), 0), {}, maxTrips),
        std::max<int64_t>(estimate(forLoop.getStep(), 1), 1));
  keepsThroughGuess |=
      isGuess && llvm::any_of(llvm::make_first_range(held), [&](Value stage) {
        return !llvm::is_contained(loop.getInits(), stage);
      });

  Block &body = loop->getRegions().back().front();
  pass(loop.getInits(), loop.getRegionIterArgs());
  for (int64_t trip = 0; trip < count && !script.isCut; ++trip) {
    DenseMap<const Holding *, int64_t> before = taken;
    if (whileLoop) {
      visit(*whileLoop.getBeforeBody());
      pass(whileLoop.getConditionOp().getArgs(), body.getArguments());
    }
    visit(body);
    pass(loop.getYieldedValues(), loop.getRegionIterArgs());
    bool keepsPace =
        llvm::all_equal(llvm::map_to_vector(holdings, [&](const Holding *each) {
          return taken.lookup(each) - before.lookup(each);
        }));
    script.isCut |= ++trips >= maxTrips || (isGuess && !keepsPace);
  }
  if (whileLoop) {
    visit(*whileLoop.getBeforeBody());
    pass(whileLoop.getConditionOp().getArgs(), loop->getResults());
  } else {
    pass(loop.getRegionIterArgs(), loop->getResults());
  }
  if (isGuess)
    endGuess();
}

/// Enough trips of one loop to go twice round `ring`.
static int64_t getLongTrips(RingOp ring) { return 2 * ring.getStages() + 2; }

/// All take equally many stages, so guesses that bear this out are in step.
static bool areInStep(ArrayRef<Script> scripts) {
  return llvm::all_of(scripts, [&](const Script &script) {
    return !script.isCut && script.steps.size() == scripts.front().steps.size();
  });
}

/// A script for each holding, if the loops' bounds bring them into step.
static SmallVector<Script> writeFromBounds(RingOp ring,
                                           ArrayRef<const Holding *> holdings) {
  // So that a count of stages taken two, three or four at a time comes out
  // even.
  constexpr int64_t commonMultiple = 12;
  int64_t unknown = llvm::alignTo(getLongTrips(ring), commonMultiple);
  SmallVector<Script> scripts;
  for (const Holding *const &holding : holdings)
    scripts.push_back(
        ScriptWriter(holding, unknown, Guess::FromBounds).write());
  if (!areInStep(scripts))
    scripts.clear();
  return scripts;
}

/// A script for each holding, as if nothing else held up its role.
static SmallVector<Script> writeApart(RingOp ring,
                                      ArrayRef<const Holding *> holdings) {
  SmallVector<Script> scripts;
  for (const Holding *const &holding : holdings)
    scripts.push_back(ScriptWriter(holding, getLongTrips(ring)).write());
  if (areInStep(scripts))
    return scripts;

  bool mayBeOutOfStep = llvm::count_if(scripts, [](const Script &script) {
                          return script.goesOnAfterGuess();
                        }) > 1;
  for (auto [script, holding] : llvm::zip_equal(scripts, holdings)) {
    // A single loop lasts as long as all that the others do.
    if (script.sureSteps && !script.goesOnAfterGuess())
      script = ScriptWriter(holding, maxTrips).write();
    else if (mayBeOutOfStep)
      script.dropGuesses();
  }
  return scripts;
}

/// A script for each role, which may wait for itself if it holds twice. Loops
/// are long enough for `ring`.
static SmallVector<Script> writeByRole(RingOp ring,
                                       ArrayRef<const Holding *> holdings) {
  llvm::MapVector<RoleOp, SmallVector<const Holding *>> roles;
  for (const Holding *holding : holdings)
    roles[holding->role].push_back(holding);
  SmallVector<Script> scripts;
  if (roles.size() == holdings.size())
    return scripts;
  for (ArrayRef<const Holding *> own : llvm::make_second_range(roles))
    scripts.emplace_back(ScriptWriter(own, getLongTrips(ring)).write())
        .dropGuesses();
  return scripts;
}

//===----------------------------------------------------------------------===//
// Playing them
//===----------------------------------------------------------------------===//

Rehearsal::Rehearsal(ArrayRef<const Holding *> holdings,
                     ArrayRef<Script> scripts)
    : holdings(holdings) {
  for (const Script &script : scripts)
    players.push_back({script.steps, {}});
  for (const Player &player : players)
    for (const Step &step : player.rest)
      playerOfHolding[step.hold.holding] = &player;
}

/// The holdings that have yet to release the stage which `hold` asks for.
SmallVector<const Holding *> Rehearsal::getAwaited(const Hold &hold) {
  const Holding &own = *hold.holding;
  RingOp ring = own.ring;
  unsigned previous = (own.holder + ring.getHolders() - 1) % ring.getHolders();
  int64_t number = hold.number - (own.holder == 0 ? ring.getStages() : 0);
  return llvm::filter_to_vector(holdings, [&](const Holding *other) {
    // The order of its MMAs may hand a stage over within a role, with no wait.
    bool inOrder = other->role == own.role && other->commits() && own.commits();
    return other->ring == own.ring && other->holder == previous &&
           number >= 0 && !inOrder && !released.contains({other, number});
  });
}

bool Rehearsal::advance(Player &player) {
  size_t left = player.rest.size();
  for (; !player.rest.empty(); player.rest = player.rest.drop_front()) {
    const Hold &hold = player.rest.front().hold;
    if (player.rest.front().releases) {
      released.insert({hold.holding, hold.number});
      llvm::erase_if(player.held, [&](const Hold &other) {
        return other.holding == hold.holding && other.number == hold.number;
      });
    } else if (getAwaited(hold).empty()) {
      player.held.push_back(hold);
    } else {
      break;
    }
  }
  return player.rest.size() != left;
}

SmallVector<const Player *> Rehearsal::findDeadlock() {
  for (bool moved = true; std::exchange(moved, false);)
    for (Player &player : players)
      moved |= advance(player);

  // To wait for a script that has run out proves nothing.
  SetVector<const Player *> stuck;
  for (const Player &player : players)
    if (!player.rest.empty())
      stuck.insert(&player);
  auto findAwaited = [&](const Player *player) -> const Player * {
    for (const Holding *holding : getAwaited(player->rest.front().hold))
      if (stuck.contains(playerOfHolding.lookup(holding)))
        return playerOfHolding.lookup(holding);
    return nullptr;
  };
  for (bool shrank = true; std::exchange(shrank, false);)
    for (const Player &player : players)
      if (stuck.contains(&player) && !findAwaited(&player))
        shrank = stuck.remove(&player);
  if (stuck.empty())
    return {};

  SetVector<const Player *> chain;
  const Player *next = stuck.front();
  while (chain.insert(next))
    next = findAwaited(next);
  return {llvm::find(chain, next), chain.end()};
}

static StringRef getRole(const Player *player) {
  return RoleOp(player->rest.front().hold.holding->role).getName();
}

static void noteHeldStages(InFlightDiagnostic &error,
                           ArrayRef<const Player *> cycle, const Lags &lags) {
  for (const Player *player : cycle) {
    SetVector<Operation *> acquires;
    for (const Hold &hold : player->held)
      acquires.insert(hold.acquire);
    for (Operation *acquire : acquires) {
      Diagnostic &note = error.attachNote(acquire->getLoc())
                         << "role '" << getRole(player) << "' ";
      if (int64_t lag = lags.lookup(acquire))
        note << "has a lag of " << lag << " here";
      else
        note << "still holds the stage that it takes here";
    }
  }
}

static LogicalResult report(RingOp ring, SmallVector<const Player *> cycle,
                            const Lags &lags) {
  // In the order of the ring's path.
  llvm::sort(cycle, [](const Player *a, const Player *b) {
    return a->rest.front().hold.holding->holder <
           b->rest.front().hold.holding->holder;
  });
  SmallVector<std::string> shares;
  const Player *last = cycle.back();
  for (const Player *player : cycle) {
    if (player->held.empty())
      continue;
    last = player;
    int64_t lag = lags.lookup(player->held.back().acquire);
    std::string share = llvm::formatv("role '{0}' keeps {1}", getRole(player),
                                      player->held.size());
    shares.push_back(lag ? share + " with a lag of " + std::to_string(lag)
                         : share);
  }

  InFlightDiagnostic error = last->rest.front().hold.acquire->emitError()
                             << "this would wait for ever: ring '"
                             << ring.getName() << "' has " << ring.getStages()
                             << (ring.getStages() == 1 ? " stage" : " stages");
  if (shares.empty())
    error << ", and none can come until this role goes on; take them in "
             "another order, or add stages";
  else
    error << ", and while waiting for the next, " << llvm::join(shares, " and ")
          << "; lags and stages held at once must add up to less than the "
             "ring's stages, so release sooner or add stages";
  noteHeldStages(error, cycle, lags);
  return error;
}

static LogicalResult reportAcrossRings(ArrayRef<const Player *> cycle,
                                       const Lags &lags) {
  SmallVector<std::string> waits;
  for (const Player *player : cycle) {
    RingOp ring = player->rest.front().hold.holding->ring;
    waits.push_back(llvm::formatv("role '{0}' waits for ring '{1}'",
                                  getRole(player), ring.getName())
                        .str());
  }
  InFlightDiagnostic error =
      cycle.front()->rest.front().hold.acquire->emitError()
      << "this would wait for ever: " << llvm::join(waits, " while ")
      << "; release sooner, take the rings in another order, or add stages";
  noteHeldStages(error, cycle, lags);
  return error;
}

/// Plays the first copy of every ring.
static LogicalResult verifyAcrossRings(const RingUses &uses, const Lags &lags) {
  SmallVector<const Holding *> holdings;
  RingOp longest;
  for (const Holding &holding : uses.getHoldings()) {
    if (holding.copy.value_or(0) != 0)
      continue;
    holdings.push_back(&holding);
    RingOp ring = holding.ring;
    if (!longest || ring.getStages() > longest.getStages())
      longest = ring;
  }
  SmallVector<Script> scripts = writeByRole(longest, holdings);
  Rehearsal rehearsal(holdings, scripts);
  SmallVector<const Player *> cycle = rehearsal.findDeadlock();
  return cycle.empty() ? success() : reportAcrossRings(cycle, lags);
}

LogicalResult truchet::verifyRingCapacity(KernelOp kernel, const Lags &lags) {
  FailureOr<RingUses> uses = RingUses::get(kernel);
  if (failed(uses))
    return failure();
  for (RingOp ring : kernel.getOps<RingOp>()) {
    for (int64_t copy : llvm::seq<int64_t>(ring.getCopies())) {
      SmallVector<const Holding *> holdings;
      for (const Holding &holding : uses->getHoldings())
        if (holding.ring == ring && holding.copy.value_or(copy) == copy)
          holdings.push_back(&holding);
      for (auto write : {writeApart, writeFromBounds, writeByRole}) {
        SmallVector<Script> scripts = write(ring, holdings);
        Rehearsal rehearsal(holdings, scripts);
        if (auto cycle = rehearsal.findDeadlock(); !cycle.empty())
          return report(ring, cycle, lags);
      }
    }
  }
  return verifyAcrossRings(*uses, lags);
}
