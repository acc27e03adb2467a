//===- Atomics.cpp - The instructions of atomics --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// LLVM's atomicrmw has no vectors of floats and no predicate, and NVPTX emits
// `atom` for it even where `red` would do.
//
//===----------------------------------------------------------------------===//

#include "Memory/Atomics.h"

using namespace mlir;
using namespace truchet;

int64_t truchet::getAtomicBytes(AtomicOp op) {
  ViewType type = op.getDestination().getType();
  int64_t bytes = type.getBytes(1);
  if (op.getKind() != AtomicKind::Add ||
      !isa<FloatType>(type.getElementType()) || bytes > 4)
    return bytes;
  return type.getSpace() == Space::Global ? maxVectorBytes : 4;
}

/// Such as "add.noftz.v2.f16x2".
static std::string getOperation(AtomicKind kind, Type type, size_t elements,
                                size_t registers) {
  unsigned bits = type.getIntOrFloatBitWidth();
  std::string text = kind == AtomicKind::Exchange
                         ? "exch"
                         : stringifyEnum(withoutSign(kind)).str();
  if (bits == 16)
    text += ".noftz";
  if (registers > 1)
    text += ".v" + std::to_string(registers);
  if (kind == AtomicKind::Min || kind == AtomicKind::Max)
    text += ".s";
  else if (comparesUnsigned(kind))
    text += ".u";
  else if (kind != AtomicKind::Add)
    text += ".b";
  else
    text += type.isInteger() ? ".u" : type.isBF16() ? ".bf" : ".f";
  return text + std::to_string(bits) + (elements > registers ? "x2" : "");
}

SmallVector<Value> truchet::emitAtomic(Emitter &emit, AtomicOp op,
                                       Value predicate, Value pointer,
                                       int64_t offset, ValueRange run) {
  Type type = run.front().getType();
  bool packed = type.getIntOrFloatBitWidth() == 16 && run.size() > 1;
  SmallVector<Value> operands = run;
  if (packed)
    operands = emit.packWords(run);
  else if (type.getIntOrFloatBitWidth() == 16)
    operands = {emit.bitcast(run.front(), emit.getI16Type())};
  Type held = operands.front().getType();
  size_t count = operands.size();

  bool returns = !op.getOld().use_empty() ||
                 op.getKind() == AtomicKind::Exchange ||
                 acquires(op.getOrder());
  size_t results = returns ? count : 0;
  auto list = [&](size_t first) {
    std::string text =
        llvm::join(llvm::map_range(llvm::seq(first, first + count),
                                   [](size_t index) {
                                     return "$" + std::to_string(index);
                                   }),
                   ", ");
    return count > 1 ? "{" + text + "}" : text;
  };
  StringRef space = getSpaceName(pointer);
  if (space != "global")
    pointer = LLVM::PtrToIntOp::create(emit, emit.getI32Type(), pointer);
  std::string text, constraints;
  for (size_t index : llvm::seq(results)) {
    text += llvm::formatv("mov.b{0} ${1}, 0;\n\t", held.getIntOrFloatBitWidth(),
                          index);
    constraints += ("=&" + getRegisterConstraint(held) + ",").str();
  }
  for (size_t index = 0; index < count; ++index)
    constraints += (getRegisterConstraint(held) + ",").str();
  constraints += space == "global" ? "b,l,~{memory}" : "b,r,~{memory}";
  text +=
      llvm::formatv("@${0} {1}.{2}.{3}.{4}.{5} {6}[${7}+{8}], {9};",
                    results + count, returns ? "atom" : "red",
                    stringifyEnum(op.getOrder()), stringifyEnum(op.getScope()),
                    space, getOperation(op.getKind(), type, run.size(), count),
                    returns ? list(0) + ", " : "", results + count + 1, offset,
                    list(results));

  operands.append({predicate, pointer});
  SmallVector<Value> old = emit.assembly(
      text, constraints, SmallVector<Type>(results, held), operands);
  if (!returns)
    return run;
  return packed ? emit.unpackWords(old, type)
                : llvm::map_to_vector(old, [&](Value value) {
                    return emit.bitcast(value, type);
                  });
}

void truchet::emitWaitCount(Emitter &emit, WaitCountOp op, Value predicate,
                            Value pointer) {
  auto attempt = [&](OpBuilder &builder, Location location, ValueRange) {
    Emitter inner(location, builder);
    Value seen = inner
                     .assembly("ld.acquire.gpu.global.b32 $0, [$1];",
                               "=r,l,~{memory}", inner.getI32Type(), pointer)
                     .front();
    scf::ConditionOp::create(inner,
                             arith::CmpIOp::create(inner,
                                                   arith::CmpIPredicate::slt,
                                                   seen, op.getCount()),
                             ValueRange());
  };
  auto repeat = [](OpBuilder &builder, Location location, ValueRange) {
    scf::YieldOp::create(builder, location);
  };
  emit.when(predicate, [&] {
    scf::WhileOp::create(emit, TypeRange(), ValueRange(), attempt, repeat);
  });
}
