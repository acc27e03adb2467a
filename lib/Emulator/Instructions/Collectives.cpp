//===- Collectives.cpp - Shuffles, votes and elections --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The first use of each of these is its member mask. They make lanes wait for
// each other, but order no memory.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Extremum.h"
#include "Instructions/Instructions.h"
#include "Machine/Report.h"

using namespace truchet;
using namespace truchet::emulator;

static LaneMask getMembers(const Warp &warp, const Instruction &instruction,
                           LaneMask lanes, unsigned lane) {
  return warp.registers[instruction.uses[0]][lane] & lanes;
}

/// Writes a result that is undefined wherever a member's operand is.
static void writeJoint(Warp &warp, const Instruction &instruction,
                       LaneMask lanes, llvm::ArrayRef<Row> results) {
  Row tags = {};
  if (Definedness *definedness = warp.definedness.get())
    for (unsigned source : LanesOf{definedness->getUndefined(instruction.uses)})
      for (unsigned lane : LanesOf{lanes})
        if (getMembers(warp, instruction, lanes, lane) & laneBit(source))
          tags[lane] =
              spreadTag(definedness->getWorst(instruction.uses, source));
  for (auto [slot, row] : llvm::zip(instruction.defs, results)) {
    warp.write(slot, lanes, row);
    if (warp.definedness)
      warp.definedness->write(slot, lanes, tags);
  }
}

static void startCollective(Decoder &decoder, unsigned maskOperand) {
  if (!decoder.take("sync"))
    decoder.notModelled("it lacks .sync");
  decoder.next.meeting = Meeting::Members;
  decoder.next.flow = Flow::Own;
  decoder.use(maskOperand, Type::B32);
  decoder.endControlUses();
}

/// Takes `d` or `d|p`.
static void defineWithPredicate(Decoder &decoder) {
  const Operand &result = decoder.operand(0);
  bool isPair = result.kind == Operand::Pair;
  decoder.def(isPair ? result.elements[0] : result, Type::B32);
  decoder.def(isPair ? result.elements[1] : Operand(), Type::Pred);
}

namespace {
enum ShuffleMode { Up, Down, Butterfly, Index };
enum VoteMode { All, Any, Uniform, Ballot };
enum ReduxMode { Add, And, Or, Xor };
} // namespace

static void executeShuffle(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  const Row &offsets = warp.registers[instruction.uses[1]];
  const Row &bounds = warp.registers[instruction.uses[2]];
  Slot value = instruction.uses[3];
  Definedness *definedness = warp.definedness.get();
  Row result = {}, inRange = {}, tags = {};
  for (unsigned lane : LanesOf{lanes}) {
    int offset = offsets[lane] & 31, segment = bounds[lane] >> 8 & 31;
    int first = lane & segment, limit = first | (bounds[lane] & 31 & ~segment);
    unsigned mode = instruction.mode.variant;
    int source = mode == Up          ? int(lane) - offset
                 : mode == Down      ? int(lane) + offset
                 : mode == Butterfly ? int(lane) ^ offset
                                     : first | (offset & ~segment);
    if (mode == Up ? source >= limit : source <= limit)
      inRange[lane] = ~0u;
    else
      source = lane;
    bool takesPart = getMembers(warp, instruction, lanes, lane) >> source & 1;
    result[lane] =
        takesPart ? warp.registers[value][source] : spreadTag(poison);
    if (definedness)
      tags[lane] =
          takesPart ? definedness->read(value, source) : spreadTag(Unwritten);
  }
  warp.write(instruction.defs[0], lanes, result);
  warp.write(instruction.defs[1], lanes, inRange);
  if (!definedness)
    return;
  definedness->write(instruction.defs[0], lanes, tags);
  definedness->clear(instruction.defs[1], lanes);
}

static void decodeShuffle(Decoder &decoder) {
  std::optional<unsigned> mode =
      decoder.takeOneOf({"up", "down", "bfly", "idx"});
  if (!mode)
    return decoder.malformed("'shfl' needs .up, .down, .bfly or .idx");
  decoder.next.mode.variant = *mode;
  decoder.takeType({Type::B32});
  startCollective(decoder, 4);
  decoder.use(2, Type::B32);
  decoder.use(3, Type::B32);
  decoder.endControlUses();
  decoder.use(1, Type::B32);
  defineWithPredicate(decoder);
  decoder.emit(executeShuffle);
}

static void executeVote(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  LaneMask ayes = warp.getTrueLanes(instruction.uses[1]);
  Row result = {};
  for (unsigned lane : LanesOf{lanes}) {
    LaneMask members = getMembers(warp, instruction, lanes, lane);
    LaneMask ballot = ayes & members;
    unsigned mode = instruction.mode.variant;
    bool holds = mode == Any
                     ? ballot != 0
                     : ballot == members || (mode == Uniform && !ballot);
    result[lane] = mode == Ballot ? ballot : holds ? ~0u : 0;
  }
  writeJoint(warp, instruction, lanes, result);
}

static void decodeVote(Decoder &decoder) {
  decoder.next.mode.variant =
      decoder.takeOneOf({"all", "any", "uni", "ballot"}).value_or(All);
  Type type = decoder.takeType(
      {decoder.next.mode.variant == Ballot ? Type::B32 : Type::Pred});
  startCollective(decoder, 2);
  decoder.signature(type, {Type::Pred});
  decoder.emit(executeVote);
}

static void executeMatch(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  Row results[2] = {};
  forEachAlike(warp, instruction.uses.drop_front(), lanes,
               [&](LaneMask group, unsigned) {
                 for (unsigned lane : LanesOf{group}) {
                   LaneMask members =
                       getMembers(warp, instruction, lanes, lane);
                   bool allMatch = !(members & ~group);
                   if (allMatch || instruction.mode.variant == Any)
                     results[0][lane] = members & group;
                   results[1][lane] = allMatch ? ~0u : 0;
                 }
               });
  writeJoint(warp, instruction, lanes, results);
}

static void decodeMatch(Decoder &decoder) {
  decoder.next.mode.variant = decoder.takeOneOf({"all", "any"}).value_or(All);
  Type type = decoder.takeType({Type::B32, Type::B64});
  startCollective(decoder, 2);
  decoder.use(1, type);
  defineWithPredicate(decoder);
  decoder.emit(executeMatch);
}

static uint32_t reduce(const Instruction &instruction,
                       llvm::ArrayRef<uint32_t> words) {
  if (const auto &extremum = instruction.get<std::optional<Extremum>>())
    return extremum->find(words);
  switch (instruction.mode.variant) {
  case Add:
    return llvm::sum_of(words);
  case And:
    return llvm::accumulate(words, ~0u, std::bit_and<>());
  case Or:
    return llvm::accumulate(words, 0u, std::bit_or<>());
  default:
    return llvm::accumulate(words, 0u, std::bit_xor<>());
  }
}

static void executeRedux(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  const Row &values = warp.registers[instruction.uses[1]];
  Row result = {};
  forEachAlike(warp, instruction.uses[0], lanes,
               [&](LaneMask group, unsigned lane) {
                 llvm::SmallVector<uint32_t, warpSize> words;
                 for (unsigned member :
                      LanesOf{getMembers(warp, instruction, lanes, lane)})
                   words.push_back(values[member]);
                 uint32_t total = reduce(instruction, words);
                 for (unsigned each : LanesOf{group})
                   result[each] = total;
               });
  writeJoint(warp, instruction, lanes, result);
}

static void decodeRedux(Decoder &decoder) {
  std::optional<Extremum> extremum = Extremum::take(decoder);
  decoder.next.mode.variant =
      decoder.takeOneOf({"add", "and", "or", "xor"}).value_or(Add);
  Type type = extremum ? extremum->type
                       : decoder.takeType({Type::U32, Type::S32, Type::B32});
  if (type == Type::F32)
    decoder.requireFamily({10}, "sm_100a or sm_100f");
  startCollective(decoder, 2);
  decoder.signature(type, {type});
  decoder.emit(executeRedux, extremum);
}

static void executeElect(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  Row results[2] = {};
  for (unsigned lane : LanesOf{lanes}) {
    results[0][lane] = *LanesOf{getMembers(warp, instruction, lanes, lane)};
    results[1][lane] = results[0][lane] == lane ? ~0u : 0;
  }
  writeJoint(warp, instruction, lanes, results);
}

static void decodeElect(Decoder &decoder) {
  decoder.requireTarget(90);
  startCollective(decoder, 1);
  defineWithPredicate(decoder);
  decoder.emit(executeElect);
}

static void decodeActiveMask(Decoder &decoder) {
  decoder.def(0, decoder.takeType({Type::B32}));
  decoder.emit([](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    warp.fill(instruction.defs[0], lanes, lanes);
  });
}

void emulator::addCollectiveInstructions(InstructionSet &set) {
  set["shfl"] = decodeShuffle;
  set["vote"] = decodeVote;
  set["match"] = decodeMatch;
  set["redux"] = decodeRedux;
  set["elect"] = decodeElect;
  set["activemask"] = decodeActiveMask;
}
