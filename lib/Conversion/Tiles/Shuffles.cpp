//===- Shuffles.cpp - Changing a layout within each warp ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Carries out a plan of Layout/Conversion.h. The elements that differ only in
// digits which stay among the values travel as one *bundle*, packed into words.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Shuffles.h"

using namespace mlir;
using namespace truchet;

using Bundle = SmallVector<Value>;

static constexpr unsigned wordBits = 32;

static Bundle pack(Emitter &emit, ArrayRef<Value> elements) {
  if (elements.front().getType().getIntOrFloatBitWidth() <= wordBits)
    return emit.packWords(elements);
  Bundle words;
  for (Value element : elements) {
    Value bits = emit.bitcast(element, emit.getI64Type());
    Value high = arith::ShRUIOp::create(
        emit, bits, emit.constant(wordBits, bits.getType()));
    words.append({emit.resize(bits, wordBits), emit.resize(high, wordBits)});
  }
  return words;
}

/// The last word may give more elements than were packed.
static Bundle unpack(Emitter &emit, ArrayRef<Value> words, Type element) {
  if (element.getIntOrFloatBitWidth() <= wordBits)
    return emit.unpackWords(words, element);
  Bundle elements;
  for (size_t index = 0; index < words.size(); index += 2) {
    Value low = emit.resize(words[index], 2 * wordBits);
    Value high = emit.resize(words[index + 1], 2 * wordBits);
    high = arith::ShLIOp::create(emit, high,
                                 emit.constant(wordBits, high.getType()));
    elements.push_back(
        emit.bitcast(arith::OrIOp::create(emit, low, high), element));
  }
  return elements;
}

static Bundle select(Emitter &emit, Value condition, const Bundle &ifTrue,
                     const Bundle &ifFalse) {
  Bundle chosen;
  for (auto [a, b] : llvm::zip_equal(ifTrue, ifFalse))
    chosen.push_back(arith::SelectOp::create(emit, condition, a, b));
  return chosen;
}

namespace {
class Converter {
public:
  Converter(Emitter &emit, const ShufflePlan &plan, ArrayRef<Value> elements)
      : emit(emit), plan(plan), elements(elements),
        element(elements.front().getType()), thread(emit.getThread()) {
    unsigned bits = element.getIntOrFloatBitWidth();
    usesMatrices = bits == 16 && plan.transposesMatrices();
    // Pairs of 16 bits share a register already.
    packs = !usesMatrices && (bits == 16 || !plan.staysInThreads());
  }
  SmallVector<Value> run();

private:
  Value getDigit(int64_t weight, int64_t extent = 2) {
    return emit.rem(emit.div(thread, weight), extent);
  }
  Bundle pick(ArrayRef<ShufflePlan::Pick> picks, int64_t firstValue);
  /// Swaps the rounds that differ in `roundBit`, in the threads that have
  /// `threadBit`.
  void swapRounds(size_t roundBit, int64_t threadBit);
  void shuffle();
  void transposeMatrices();

  Emitter &emit;
  const ShufflePlan &plan;
  ArrayRef<Value> elements;
  Type element;
  Value thread;
  bool usesMatrices, packs;
  /// Bit `i` of a round's index belongs to gather `i`.
  SmallVector<Bundle> rounds;
};
} // namespace

Bundle Converter::pick(ArrayRef<ShufflePlan::Pick> picks, int64_t firstValue) {
  if (picks.empty()) {
    Bundle kept;
    for (int64_t index : llvm::seq(getSize(plan.keptFrom)))
      kept.push_back(
          elements[firstValue + evaluate(plan.keptFrom, index, 1)[0]]);
    return packs ? pack(emit, kept) : kept;
  }
  auto [extent, threadWeight, valueWeight] = picks.consume_front();
  Value digit = getDigit(threadWeight, extent);
  Bundle chosen = pick(picks, firstValue);
  for (int64_t index : llvm::seq<int64_t>(1, extent)) {
    Bundle other = pick(picks, firstValue + index * valueWeight);
    chosen = select(emit, emit.equals(digit, index), other, chosen);
  }
  return chosen;
}

void Converter::swapRounds(size_t roundBit, int64_t threadBit) {
  Value swaps = emit.equals(getDigit(threadBit), 1);
  for (size_t round : llvm::seq(rounds.size())) {
    if (round & roundBit)
      continue;
    Bundle low = rounds[round], high = rounds[round | roundBit];
    rounds[round] = select(emit, swaps, high, low);
    rounds[round | roundBit] = select(emit, swaps, low, high);
  }
}

void Converter::shuffle() {
  SmallVector<ShufflePlan::Move> moves = plan.moves;
  int64_t changedBits = 0;
  for (auto [index, gather] : llvm::enumerate(plan.gathers)) {
    changedBits |= gather.laneBit;
    if (!gather.pick)
      continue;
    moves.push_back({gather.laneBit, gather.pick->threadWeight});
    swapRounds(size_t(1) << index, gather.laneBit);
  }
  // The bits in which the first round's sender is not the receiver.
  int64_t differingBits = changedBits;
  for (auto [laneBit, threadBit] : moves) {
    changedBits |= laneBit;
    differingBits = laneBit == threadBit ? differingBits & ~laneBit
                                         : differingBits | laneBit;
  }
  constexpr int64_t allLaneBits = threadsPerWarp - 1;
  Value first = arith::AndIOp::create(
      emit, thread, emit.constant(allLaneBits & ~changedBits));
  for (auto [laneBit, threadBit] : moves)
    first = emit.add(first, emit.mul(getDigit(threadBit), laneBit));

  Value lanes = emit.constant(-1), limit = emit.constant(allLaneBits);
  for (auto [round, words] : llvm::enumerate(rounds)) {
    if (round == 0 && differingBits == 0)
      continue;
    int64_t flipped = 0;
    for (auto [index, gather] : llvm::enumerate(plan.gathers))
      flipped |= (round >> index & 1) * gather.laneBit;
    Value sender =
        emit.createOrFold<arith::XOrIOp>(first, emit.constant(flipped));
    for (Value &word : words)
      word = NVVM::ShflOp::create(emit, word.getType(), lanes, word, sender,
                                  limit, NVVM::ShflKind::idx, nullptr);
  }
  for (auto [index, gather] : llvm::enumerate(plan.gathers))
    if (gather.pick)
      swapRounds(size_t(1) << index, gather.pick->threadWeight);
}

/// The two rounds are the halves of each word.
void Converter::transposeMatrices() {
  for (auto [low, high] : llvm::zip_equal(rounds[0], rounds[1])) {
    SmallVector<Value> word =
        emit.assembly("movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r",
                      emit.getI32Type(), emit.packWords({low, high}));
    SmallVector<Value> halves = emit.unpackWords(word, element);
    low = halves[0];
    high = halves[1];
  }
}

SmallVector<Value> Converter::run() {
  AxisLeaves sent, received;
  for (const ShufflePlan::Gather &gather : plan.gathers) {
    sent.push_back({2, gather.pick ? gather.pick->valueWeight : 0, 0});
    received.push_back({2, gather.valueWeight, 0});
  }
  for (int64_t round : llvm::seq(getSize(sent)))
    rounds.push_back(pick(plan.picks, evaluate(sent, round, 1)[0]));
  if (usesMatrices)
    transposeMatrices();
  else if (!plan.staysInThreads())
    shuffle();

  int64_t kept = getSize(plan.keptTo);
  SmallVector<Value> result(rounds.size() * kept);
  for (auto [round, bundle] : llvm::enumerate(rounds)) {
    Bundle arrived = packs ? unpack(emit, bundle, element) : bundle;
    int64_t firstValue = evaluate(received, round, 1)[0];
    for (int64_t index : llvm::seq(kept))
      result[firstValue + evaluate(plan.keptTo, index, 1)[0]] = arrived[index];
  }
  return result;
}

SmallVector<Value> truchet::convertInWarp(Emitter &emit,
                                          const ShufflePlan &plan,
                                          ArrayRef<Value> elements) {
  return Converter(emit, plan, elements).run();
}
