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

/// The cursor of a thread that does not record: negative, and at an end.
static constexpr int32_t noLog = INT32_MIN + int32_t(fullLog);

// Each piece of PTX takes only the cursor and the buffer's address, which is a
// parameter. So the stamps keep one register alive.

/// Gives the next cursor. `firstLog` is the offset of the role's logs.
static std::string getStampPtx(unsigned site, uint64_t firstLog) {
  return llvm::formatv("{{\n"
                       ".reg .pred p; .reg .b32 t, s; .reg .b64 a;\n"
                       "mov.u32 t, %clock;\n"
                       "and.b32 s, $1, {0};\n"
                       "setp.ne.u32 p, s, {0};\n"
                       "cvt.u64.u32 a, $1;\n"
                       "add.u64 a, a, $2;\n"
                       "mov.u32 s, {1};\n"
                       "@p st.global.v2.u32 [a+{2}], {{s, t};\n"
                       "selp.u32 s, {3}, 0, p;\n"
                       "add.u32 $0, $1, s;\n"
                       "}",
                       fullLog, site, firstLog, sizeof(Stamp));
}

/// Writes a `ClockReading` at the offset `reading` from this copy's log. Each
/// warp also puts the time in its SM's slot of the array at the offset `slots`.
static std::string getReadingPtx(uint64_t reading, uint64_t slots,
                                 bool complements) {
  return llvm::formatv("{{\n"
                       ".reg .pred p; .reg .b32 t, n; .reg .b64 g, a;\n"
                       "mov.u64 g, %globaltimer;\n"
                       "mov.u32 t, %clock;\n"
                       "setp.ge.s32 p, $0, 0;\n"
                       "and.b32 n, $0, -{0};\n"
                       "cvt.u64.u32 a, n;\n"
                       "add.u64 a, a, $1;\n"
                       "cvt.u32.u64 n, g;\n"
                       "@p st.global.v2.u32 [a+{1}], {{t, n};\n"
                       "mov.u32 n, %laneid;\n"
                       "setp.eq.u32 p, n, 0;\n"
                       "mov.u32 n, %smid;\n"
                       "and.b32 n, n, {2};\n"
                       "mad.wide.u32 a, n, {3}, $1;\n"
                       "{4}"
                       "@p red.relaxed.gpu.global.max.u64 [a+{5}], g;\n"
                       "}",
                       sizeof(StampLog), reading, LaunchTimes::slots - 1,
                       sizeof(uint64_t), complements ? "not.b64 g, g;\n" : "",
                       slots);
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
  Value constant(int32_t value) {
    return arith::ConstantIntOp::create(builder, value, 32);
  }
  /// The cursor and the buffer's address.
  SmallVector<Value, 2> getOperands() {
    return {GetOp::create(builder, cursor),
            role->getBlock()->getArguments().back()};
  }
  void declareCursor();
  void readClocks(uint64_t readingOffset, uint64_t slotsOffset, bool isStart);
  void stamp(StampSite site);

  RoleOp role;
  StampedLaunch &launch;
  uint64_t firstLog;
  ImplicitLocOpBuilder builder;
  Value cursor;
};
} // namespace

/// The first thread of each copy records, in the first CTA.
void RoleStamper::declareCursor() {
  Value indices = ThreadIdOp::create(builder);
  for (uint64_t axis : {0, 1, 2})
    indices = arith::OrIOp::create(builder, indices,
                                   BlockIdOp::create(builder, axis));
  Value records = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                        indices, constant(0));
  Value copy = CopyIdOp::create(builder);
  Value log = arith::MulIOp::create(builder, copy, constant(sizeof(StampLog)));
  Value first =
      arith::AddIOp::create(builder, log, constant(offsetof(StampLog, stamps)));
  cursor = VariableOp::create(
      builder, builder.getType<VariableType>(builder.getI32Type()));
  SetOp::create(
      builder, cursor,
      arith::SelectOp::create(builder, records, first, constant(noLog)));
}

void RoleStamper::readClocks(uint64_t readingOffset, uint64_t slotsOffset,
                             bool isStart) {
  std::string text = getReadingPtx(firstLog + readingOffset,
                                   launch.times + slotsOffset, isStart);
  InlinePtxOp::create(builder, TypeRange(), text, getOperands());
}

void RoleStamper::stamp(StampSite site) {
  launch.sites.push_back(std::move(site));
  auto next = InlinePtxOp::create(builder, TypeRange(builder.getI32Type()),
                                  getStampPtx(launch.sites.size(), firstLog),
                                  getOperands());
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
  declareCursor();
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
