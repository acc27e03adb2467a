//===- RemarkCollector.cpp - Keeps the remarks of passes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RemarkCollector.h"

#include "ProgramState.h"
#include "truchet/Dialect/IR/Remarks.h"

#include "mlir/IR/Remarks.h"

#include <set>

using namespace mlir;
using namespace truchet;

void truchet::appendCallers(Location location,
                            std::vector<std::string> &callers) {
  auto call = location->findInstanceOf<CallSiteLoc>();
  if (!call)
    return;
  appendCallers(call.getCallee(), callers);
  callers.push_back(describeLocation(call.getCaller()));
  appendCallers(call.getCaller(), callers);
}

namespace {
class BundleStreamer : public remark::detail::MLIRRemarkStreamerBase {
public:
  explicit BundleStreamer(std::vector<bundle::Remark> &remarks)
      : remarks(remarks) {}

  void streamOptimizationRemark(const remark::detail::Remark &stated) override {
    bundle::Remark kept;
    kept.kind = stated.getRemarkName();
    for (const auto &part : stated.getArgs())
      kept.message += part.val;
    kept.location = describeLocation(stated.getLocation());
    if (!seen.insert({kept.location, kept.message}).second)
      return;
    appendCallers(stated.getLocation(), kept.callers);
    kept.isWarning = stated.getRemarkType() == llvm::remarks::Type::Missed;
    remarks.push_back(std::move(kept));
  }

private:
  std::vector<bundle::Remark> &remarks;
  /// The location and the message of each.
  std::set<std::pair<std::string, std::string>> seen;
};
} // namespace

RemarkCollector::RemarkCollector(MLIRContext *context,
                                 std::vector<bundle::Remark> &remarks)
    : context(context) {
  remark::RemarkCategories categories;
  categories.passed = categories.missed = remarkCategory.str();
  // It fails only for a streamer that opens a file.
  (void)remark::enableOptimizationRemarks(
      *context, std::make_unique<BundleStreamer>(remarks),
      std::make_unique<remark::RemarkEmittingPolicyAll>(), categories);
}

RemarkCollector::~RemarkCollector() { context->setRemarkEngine(nullptr); }
