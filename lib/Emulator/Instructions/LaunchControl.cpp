//===- LaunchControl.cpp - Cancelling clusters ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A response is the three coordinates of the cancelled cluster's first CTA, and
// a word that says whether there is one.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Instructions.h"
#include "Instructions/Mbarrier.h"
#include "Machine/Report.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

using Response = std::array<uint32_t, 4>;
/// Neither zeros nor poison pass for an answer.
static constexpr uint32_t cancelled = 0xC1C00001, refused = 0xC1C00002;

namespace {
struct Request {
  Address response, barrier;
  bool isMulticast;
};
} // namespace

static void request(Warp &warp, const Site &site) {
  Cluster &cluster = warp.cluster;
  const Instruction &instruction = *site.instruction;
  const auto &details = instruction.get<Request>();
  if (warp.cta.sawRefusal.warp) {
    Finding finding = makeFinding(
        FindingKind::InvalidOperand, site,
        "the CTA asks to cancel a cluster after it has seen a request fail",
        "stop asking after the first failure");
    addNote(finding, warp.cta.sawRefusal, "the failure is seen here");
    return cluster.stop(std::move(finding));
  }
  unsigned lane = *LanesOf{site.lanes};
  Place place = resolveShared(warp, instruction, lane, details.response,
                              sizeof(Response), sizeof(Response), false);
  Place signal =
      resolveShared(warp, instruction, lane, details.barrier, 8, 8, false);
  if (!place.region || !signal.region)
    return;
  Response response = {~0u, ~0u, ~0u, refused};
  if (std::optional<uint64_t> linearId = cluster.launch.cancelCluster()) {
    Dim3 id = cluster.launch.getCtaId(*linearId, 0);
    response = {id[0], id[1], id[2], cancelled};
  }
  for (Cta &cta : cluster.ctas) {
    if (!details.isMulticast && &cta != &warp.cta)
      continue;
    Place target{&cta.shared, place.offset};
    Mbarrier *barrier = findMbarrier(site, {&cta.shared, signal.offset});
    if (!barrier ||
        !deliver(warp, site, *barrier, sizeof response, [target, response] {
          fillBytes(target, 0, sizeof response);
          std::memcpy(target.getData(), &response, sizeof response);
        }))
      return;
    Span span{target.offset, sizeof response};
    cluster.notify(&Observer::accessedBulk, warp, instruction,
                   BulkAccess{AccessKind::Write,
                              {Completion::Phase, 0, barrier},
                              site.lanes,
                              target.region,
                              span});
  }
}

static void executeRequest(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  for (unsigned lane : LanesOf{lanes})
    if (!warp.cluster.isStopped())
      request(warp, {&warp, &instruction, laneBit(lane)});
}

/// The details are the first word of the response that the defs get.
static void executeQuery(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  unsigned first = instruction.get<unsigned>();
  for (unsigned lane : LanesOf{lanes}) {
    Site site{&warp, &instruction, laneBit(lane)};
    Response response;
    for (auto [word, slot] : llvm::zip(response, instruction.uses))
      word = warp.registers[slot][lane];
    if (response[3] != cancelled && response[3] != refused)
      return warp.cluster.stop(makeFinding(
          FindingKind::InvalidOperand, site,
          "the operand is not a response of 'clusterlaunchcontrol.try_cancel'",
          "wait for the request's mbarrier, then load all 16 bytes"));
    bool hasFailed = response[3] == refused;
    if (hasFailed)
      warp.cta.sawRefusal = site;
    response[3] = hasFailed ? 0 : ~0u;
    for (auto [index, slot] : llvm::enumerate(instruction.defs)) {
      warp.registers[slot][lane] = response[first + index];
      bool isDefined = first == 3 || (!hasFailed && index < 3);
      if (warp.definedness)
        warp.definedness->write(slot, lane,
                                spreadTag(isDefined ? Defined : Unwritten));
    }
  }
}

static void decodeQuery(Decoder &decoder) {
  std::optional<unsigned> word =
      decoder.takeOneOf({"get_first_ctaid::x", "get_first_ctaid::y",
                         "get_first_ctaid::z", "is_canceled"});
  if (!word && !(decoder.take("get_first_ctaid") && decoder.take("v4")))
    return decoder.notModelled();
  Type type = decoder.takeType({word == 3u ? Type::Pred : Type::B32});
  decoder.takeType({Type::B128});
  for (const Operand &result :
       decoder.elements(decoder.operand(0), word ? 1 : 4))
    decoder.def(result, type);
  decoder.use(1, Type::B128);
  decoder.endControlUses();
  decoder.next.flow = Flow::Own;
  decoder.emit(executeQuery, word.value_or(0));
}

static void decodeLaunchControl(Decoder &decoder) {
  decoder.requireTarget(100);
  if (decoder.take("query_cancel"))
    return decodeQuery(decoder);
  if (!decoder.take("try_cancel"))
    return decoder.notModelled();
  decoder.take("async");
  decoder.take("mbarrier::complete_tx::bytes");
  bool isMulticast = decoder.take("multicast::cluster::all");
  if (isMulticast)
    decoder.requireFamily({10, 11, 12}, "sm_100a, sm_100f or sm_120a");
  Space space = decoder.takeSpace();
  decoder.takeType({Type::B128});
  Request details{Address::decode(decoder, 0, space),
                  Address::decode(decoder, 1, space), isMulticast};
  decoder.endControlUses();
  decoder.linker.program.communicates = true;
  decoder.emit(executeRequest, details);
}

void emulator::addLaunchControlInstructions(InstructionSet &set) {
  set["clusterlaunchcontrol"] = decodeLaunchControl;
}
