//===- Runs.cpp - Moving neighbouring elements at once --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/Runs.h"

#include "Memory/Atomics.h"
#include "Memory/CacheHints.h"

#include <map>
#include <set>

using namespace mlir;
using namespace truchet;

static constexpr unsigned wordBits = 32;

int64_t truchet::getVectorWidth(const TileAccess &access, unsigned axis,
                                int64_t alignment) {
  std::set<Coordinate> held(access.registers.begin(), access.registers.end());

  if (AtomicOp atomic = access.getAtomic())
    alignment = std::min(alignment, getAtomicBytes(atomic));

  int64_t width = 1;
  for (; access.getBytes(2 * width) <=
         std::min<int64_t>(alignment, maxVectorBytes);
       width *= 2) {
    auto isAligned = [&](AxisLeaf leaf) {
      return leaf.axis != axis || leaf.step % (2 * width) == 0;
    };
    auto hasPartner = [&](Coordinate position) {
      position[axis] ^= width;
      return held.count(position) != 0;
    };
    if (access.view.getOriginDivisor(axis) % (2 * width) != 0 ||
        !llvm::all_of(access.threads, isAligned) ||
        !llvm::all_of(access.registers, hasPartner))
      break;
  }
  return width;
}

SmallVector<Value> truchet::moveRuns(const TileAccess &access,
                                     ValueRange stored, unsigned axis,
                                     int64_t width, MoveRun move) {
  std::map<Coordinate, Value> elements;
  for (auto [position, element] : llvm::zip(access.registers, stored))
    elements[position] = element;

  std::map<Coordinate, SmallVector<Value>> runs;
  SmallVector<Value> loaded;
  for (Coordinate start : access.registers) {
    int64_t place = width > 1 ? start[axis] & (width - 1) : 0;
    if (place != 0)
      start[axis] -= place;
    auto [run, isNew] = runs.try_emplace(start);
    if (isNew) {
      SmallVector<Value> given;
      for (int64_t index : llvm::seq(access.isStore() ? width : 0)) {
        Coordinate position = start;
        if (index != 0)
          position[axis] += index;
        given.push_back(elements[position]);
      }
      run->second = move(start, given);
    }
    if (access.givesResult())
      loaded.push_back(run->second[place]);
  }
  return loaded;
}

namespace {
/// How a run travels: as `count` integers of `bits`.
struct Carrier {
  Carrier(const TileAccess &access, int64_t width)
      : element(access.getElementType()), width(width) {
    unsigned elementBits = element.getIntOrFloatBitWidth();
    bits = std::min<unsigned>(width * elementBits,
                              std::max(elementBits, wordBits));
    count = width * elementBits / bits;
  }

  SmallVector<Value> pack(Emitter &emit, ValueRange elements) const {
    bool whole = bits == element.getIntOrFloatBitWidth();
    SmallVector<Value> parts = elements;
    if (!whole)
      parts = emit.packWords(elements);
    for (Value &part : parts)
      part = whole ? emit.bitcast(part, emit.getIntegerType(bits))
                   : emit.resize(part, bits);
    return parts;
  }

  SmallVector<Value> unpack(Emitter &emit, SmallVector<Value> parts) const {
    bool whole = bits == element.getIntOrFloatBitWidth();
    for (Value &part : parts)
      part = whole ? emit.bitcast(part, element) : emit.resize(part, wordBits);
    if (!whole)
      parts = emit.unpackWords(parts, element);
    parts.truncate(width);
    return parts;
  }

  Type element;
  int64_t width;
  unsigned bits, count;
};
} // namespace

SmallVector<Value> truchet::moveRun(Emitter &emit, const TileAccess &access,
                                    Value pointer, int64_t width,
                                    ValueRange stored) {
  // LLVM's loads and stores take no hint.
  if (access.guard || getCacheHint(access.op) != CacheHint::Normal)
    return moveRunIf(emit, access, emit.constant(1, emit.getI1Type()), pointer,
                     0, width, stored);
  if (AtomicOp atomic = access.getAtomic())
    return emitAtomic(emit, atomic, emit.constant(1, emit.getI1Type()), pointer,
                      0, stored);
  Carrier carrier(access, width);
  Type type = emit.getIntegerType(carrier.bits);
  if (carrier.count > 1)
    type = VectorType::get(carrier.count, type);
  unsigned alignment = carrier.count * carrier.bits / 8;

  if (stored.empty()) {
    Value all = LLVM::LoadOp::create(emit, type, pointer, alignment);
    SmallVector<Value> parts;
    for (unsigned index : llvm::seq(carrier.count))
      parts.push_back(carrier.count == 1
                          ? all
                          : LLVM::ExtractElementOp::create(
                                emit, all, emit.constant(index)));
    return carrier.unpack(emit, parts);
  }
  SmallVector<Value> parts = carrier.pack(emit, stored);
  Value all = parts.front();
  if (carrier.count > 1) {
    all = LLVM::PoisonOp::create(emit, type);
    for (auto [index, part] : llvm::enumerate(parts))
      all =
          LLVM::InsertElementOp::create(emit, all, part, emit.constant(index));
  }
  LLVM::StoreOp::create(emit, all, pointer, alignment);
  return {};
}

// LLVM would branch round each access.
SmallVector<Value> truchet::moveRunIf(Emitter &emit, const TileAccess &access,
                                      Value predicate, Value pointer,
                                      int64_t offset, int64_t width,
                                      ValueRange stored) {
  if (access.guard)
    predicate = emit.both(predicate, access.guard);
  if (AtomicOp atomic = access.getAtomic())
    return emitAtomic(emit, atomic, predicate, pointer, offset, stored);
  Carrier carrier(access, width);
  std::string space = getSpaceName(pointer).str();
  CacheHint hint =
      access.isShared() ? CacheHint::Normal : getCacheHint(access.op);
  Value policy = createCachePolicy(emit, hint);
  if (hint != CacheHint::Normal)
    space += policy ? ".L2::cache_hint" : ".L1::no_allocate";
  if (access.isShared())
    pointer = LLVM::PtrToIntOp::create(emit, emit.getI32Type(), pointer);
  // PTX has no 8-bit registers.
  unsigned registerBits = std::max(carrier.bits, 16u);
  Type type = emit.getIntegerType(registerBits);
  bool loads = stored.empty();
  unsigned count = carrier.count;

  std::string data, constraints, zeroing;
  for (unsigned index : llvm::seq(count)) {
    data += llvm::formatv("{0}${1}", index ? ", " : "", index);
    constraints +=
        ((loads ? "=" : "") + getRegisterConstraint(type) + ",").str();
    zeroing += llvm::formatv("mov.b{0} ${1}, 0;\n\t", registerBits, index);
  }
  constraints += access.isShared() ? "b,r," : "b,l,";
  SmallVector<Value, 3> operands = {predicate, pointer};
  std::string last;
  if (policy) {
    operands.push_back(policy);
    constraints += "l,";
    last = llvm::formatv(", ${0}", count + 2);
  }
  constraints += "~{memory}";
  std::string shape = llvm::formatv(".b{0}", carrier.bits);
  if (count > 1) {
    data = "{" + data + "}";
    shape = ".v" + std::to_string(count) + shape;
  }
  std::string address = llvm::formatv("[${0}+{1}]", count + 1, offset);

  SmallVector<Value> parts;
  if (loads) {
    parts =
        emit.assembly(llvm::formatv("{0}@${1} ld.{5}{2} {3}, {4}{6};", zeroing,
                                    count, shape, data, address, space, last)
                          .str(),
                      constraints, SmallVector<Type>(count, type), operands);
    for (Value &part : parts)
      part = emit.resize(part, carrier.bits);
    return carrier.unpack(emit, parts);
  }
  for (Value part : carrier.pack(emit, stored))
    parts.push_back(emit.resize(part, registerBits));
  parts.append(operands);
  return emit.assembly(llvm::formatv("@${0} st.{4}{1} {2}, {3}{5};", count,
                                     shape, address, data, space, last)
                           .str(),
                       constraints, {}, parts);
}
