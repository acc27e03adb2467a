//===- InsertStamps.cpp - Reads the clock round each wait -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stamp is a predicated store and no branch, since ptxas would fence the MMAs
// in flight at a branch that a warp's threads disagree on. Each thread has a
// cursor into the buffer. One that does not record starts with its log full.
//
//===----------------------------------------------------------------------===//

#include "InsertStamps.h"

#include "truchet/Conversion/Entry.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;
using namespace truchet;
using namespace truchet::bundle;

static_assert(llvm::isPowerOf2_64(sizeof(StampLog)));
/// A cursor whose low bits are these is at the end of its log.
static constexpr unsigned fullLog = sizeof(StampLog) - sizeof(Stamp);

/// Gives the next cursor, from the cursor and the address of the role's first
/// log.
static std::string getStampPtx(unsigned site) {
  return llvm::formatv("{{\n"
                       ".reg .pred p; .reg .b32 t, s; .reg .b64 a;\n"
                       "mov.u32 t, %clock;\n"
                       "and.b32 s, $1, {0};\n"
                       "setp.ne.u32 p, s, {0};\n"
                       "cvt.u64.u32 a, $1;\n"
                       "add.u64 a, a, $2;\n"
                       "mov.u32 s, {1};\n"
                       "@p st.global.v2.u32 [a], {{s, t};\n"
                       "selp.u32 s, {2}, 0, p;\n"
                       "add.u32 $0, $1, s;\n"
                       "}",
                       fullLog, site, sizeof(Stamp));
}

/// Takes whether the thread records, the address for its `ClockReading`,
/// whether it is its role's first, and the address of the SMs' slots.
static std::string getReadingPtx(bool complements) {
  return llvm::formatv("{{\n"
                       ".reg .b32 t, n; .reg .b64 g, a;\n"
                       "mov.u64 g, %globaltimer;\n"
                       "mov.u32 t, %clock;\n"
                       "cvt.u32.u64 n, g;\n"
                       "@$0 st.global.v2.u32 [$1], {{t, n};\n"
                       "mov.u32 n, %smid;\n"
                       "and.b32 n, n, {0};\n"
                       "mad.wide.u32 a, n, {1}, $3;\n"
                       "{2}"
                       "@$2 red.relaxed.gpu.global.max.u64 [a], g;\n"
                       "}",
                       LaunchTimes::slots - 1, sizeof(uint64_t),
                       complements ? "not.b64 g, g;\n" : "");
}

static SourceLine getSourceLine(Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColRange>();
  return place ? SourceLine{place.getFilename().str(), place.getStartLine()}
               : SourceLine();
}

static StringRef describe(Queue queue) {
  switch (queue) {
  case Queue::Mma:
    return "its MMAs";
  case Queue::StoreSource:
  case Queue::Store:
    return "its TMA stores";
  case Queue::Gather:
    return "its asynchronous copies";
  case Queue::TensorLoad:
  case Queue::TensorStore:
    // These take about as long as a stamp, and must stay beside their access.
    return "";
  }
  llvm_unreachable("unknown queue");
}

/// Stamps do not show who signalled last, so this names the first op that
/// fills the barrier, or else the first that signals it.
static StampSite describe(WaitPhaseOp wait) {
  auto barriers = wait.getBarriers().getDefiningOp<BarriersOp>();
  StampSite site{.awaited = barriers.getName().str()};
  barriers->getParentOp()->walk([&](Operation *op) {
    if (!llvm::is_contained(op->getOperands(), wait.getBarriers()) ||
        isa<WaitPhaseOp, ExpectBytesOp>(op))
      return WalkResult::advance();
    bool fills = isa<DeliveryOpInterface>(op);
    if (fills || site.provider.empty()) {
      site.provider = op->getParentOfType<RoleOp>().getName();
      site.action = fills ? "fills" : "signals";
      site.providedAt = getSourceLine(op);
    }
    return fills ? WalkResult::interrupt() : WalkResult::advance();
  });
  return site;
}

/// What `op` waits for, if it is worth stamping.
static std::optional<StampSite> describeWait(Operation *op) {
  auto awaits = [](StringRef phrase) {
    return StampSite{.awaited = phrase.str()};
  };
  StampSite site =
      TypeSwitch<Operation *, StampSite>(op)
          .Case([](WaitPhaseOp wait) { return describe(wait); })
          .Case([&](WaitOp wait) { return awaits(describe(wait.getQueue())); })
          .Case([&](BarrierOp sync) {
            return awaits(sync.getGroup() == Group::Warp ? ""
                                                         : "its other warps");
          })
          .Case([&](NamedBarrierOp barrier) {
            return awaits(barrier.getArriveOnly()
                              ? ""
                              : "barrier " + std::to_string(barrier.getId()));
          })
          .Case([&](ClusterSyncOp) { return awaits("the cluster"); })
          .Case([&](TakeTurnOp) { return awaits("its turn"); })
          .Case([&](WaitCountOp) { return awaits("a semaphore"); })
          .Default(StampSite());
  site.place = getSourceLine(op);
  return site.awaited.empty() ? std::nullopt : std::optional(site);
}

namespace {
class RoleStamper {
public:
  RoleStamper(RoleOp role, StampedLaunch &launch, uint64_t firstLog)
      : role(role), launch(launch), firstLog(firstLog),
        builder(role.getLoc(), role) {}

  void run();

private:
  Value constant(int64_t value, unsigned bits = 32) {
    return arith::ConstantIntOp::create(builder, value, bits);
  }
  Value isZero(Value number) {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, number,
                                 constant(0));
  }
  Value getAddress(uint64_t offset);
  /// Whether this thread is the one that records for its copy of the role.
  Value records();
  /// Of this copy's log, from the role's first.
  Value getLogOffset();
  void readClocks(uint64_t readingOffset, uint64_t slotsOffset, bool isStart);
  void stamp(StampSite site);

  RoleOp role;
  StampedLaunch &launch;
  uint64_t firstLog;
  ImplicitLocOpBuilder builder;
  Value cursor;
};
} // namespace

Value RoleStamper::getAddress(uint64_t offset) {
  Value buffer = role->getBlock()->getArguments().back();
  return arith::AddIOp::create(builder, buffer, constant(offset, 64));
}

Value RoleStamper::records() {
  Value indices = ThreadIdOp::create(builder);
  for (uint64_t axis : {0, 1, 2})
    indices = arith::OrIOp::create(builder, indices,
                                   BlockIdOp::create(builder, axis));
  return isZero(indices);
}

Value RoleStamper::getLogOffset() {
  return arith::MulIOp::create(builder, CopyIdOp::create(builder),
                               constant(sizeof(StampLog)));
}

void RoleStamper::readClocks(uint64_t readingOffset, uint64_t slotsOffset,
                             bool isStart) {
  Value log =
      arith::ExtUIOp::create(builder, builder.getI64Type(), getLogOffset());
  Value operands[] = {
      records(),
      arith::AddIOp::create(builder, getAddress(firstLog + readingOffset), log),
      isZero(ThreadIdOp::create(builder)),
      getAddress(launch.times + slotsOffset)};
  InlinePtxOp::create(builder, TypeRange(), getReadingPtx(isStart), operands);
}

void RoleStamper::stamp(StampSite site) {
  launch.sites.push_back(std::move(site));
  Value operands[] = {GetOp::create(builder, cursor), getAddress(firstLog)};
  auto next = InlinePtxOp::create(builder, TypeRange(builder.getI32Type()),
                                  getStampPtx(launch.sites.size()), operands);
  SetOp::create(builder, cursor, next.getResult(0));
}

void RoleStamper::run() {
  // The work after a wait goes by the line of its first access.
  struct Wait {
    Operation *op;
    StampSite site;
    std::optional<SourceLine> nextAccess;
  };
  std::vector<Wait> waits;
  std::optional<SourceLine> firstAccess;
  role.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    std::optional<SourceLine> &access =
        waits.empty() ? firstAccess : waits.back().nextAccess;
    if (std::optional<StampSite> site = describeWait(op))
      waits.push_back({op, std::move(*site)});
    else if (!access && isa<AccessOpInterface, EachWarpOp>(op))
      access = getSourceLine(op);
    // No value leaves this region, so the cursor could not.
    return isa<EachWarpOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });

  builder.setInsertionPointToStart(role.getBody());
  cursor = VariableOp::create(
      builder, builder.getType<VariableType>(builder.getI32Type()));
  Value first = arith::AddIOp::create(builder, getLogOffset(),
                                      constant(offsetof(StampLog, stamps)));
  Value isRecording = records();
  SetOp::create(
      builder, cursor,
      arith::SelectOp::create(builder, isRecording, first, constant(fullLog)));
  readClocks(offsetof(StampLog, start), offsetof(LaunchTimes, startComplements),
             /*isStart=*/true);
  stamp({firstAccess.value_or(getSourceLine(role))});

  for (const Wait &wait : waits) {
    builder.setLoc(wait.op->getLoc());
    builder.setInsertionPoint(wait.op);
    stamp(wait.site);
    builder.setInsertionPointAfter(wait.op);
    stamp({wait.nextAccess.value_or(wait.site.place)});
  }

  builder.setLoc(role.getLoc());
  builder.setInsertionPointToEnd(role.getBody());
  readClocks(offsetof(StampLog, end), offsetof(LaunchTimes, ends),
             /*isStart=*/false);
}

void truchet::addStampArgument(KernelOp kernel) {
  Builder builder(kernel.getContext());
  // No Python parameter can have this name.
  DictionaryAttr attributes = builder.getDictionaryAttr(builder.getNamedAttr(
      argumentNameAttr, builder.getStringAttr("truchet.stamps")));
  // It fails only for a function type that cannot be rebuilt.
  (void)kernel.insertArgument(kernel.getNumArguments(), builder.getI64Type(),
                              attributes, kernel.getLoc());
}

void truchet::insertStamps(KernelOp kernel, StampPlan &plan) {
  auto reserve = [&](uint64_t bytes) {
    return std::exchange(plan.bufferBytes, plan.bufferBytes + bytes);
  };
  StampedLaunch &launch = plan.launches.emplace_back();
  launch.entry = getEntryName(kernel);
  launch.times = reserve(sizeof(LaunchTimes));
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    uint64_t firstLog = reserve(role.getCopies() * sizeof(StampLog));
    launch.roles.push_back({role.getName().str(), unsigned(role.getWarps()),
                            unsigned(role.getCopies()), firstLog});
    RoleStamper(role, launch, firstLog).run();
  }
}
