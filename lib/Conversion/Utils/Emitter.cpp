//===- Emitter.cpp - What the lowerings emit alike ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"

using namespace mlir;
using namespace truchet;

Value Emitter::constant(int64_t value, Type type) {
  if (!type)
    type = getI32Type();
  APInt bits = APInt(64, value).trunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(*this, getIntegerAttr(type, bits));
}

Value Emitter::add(Value a, Value b) {
  if (matchPattern(a, m_Zero()))
    return b;
  return createOrFold<arith::AddIOp>(a, b);
}

Value Emitter::add(Value a, int64_t b) {
  return b == 0 ? a : add(a, constant(b, a.getType()));
}

Value Emitter::mul(Value a, int64_t b) {
  return b == 1 ? a : createOrFold<arith::MulIOp>(a, constant(b, a.getType()));
}

Value Emitter::div(Value a, int64_t b) {
  return b == 1 ? a : createOrFold<arith::DivUIOp>(a, constant(b, a.getType()));
}

Value Emitter::rem(Value a, int64_t b) {
  return createOrFold<arith::RemUIOp>(a, constant(b, a.getType()));
}

Value Emitter::equals(Value a, int64_t b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, a,
                                     constant(b, a.getType()));
}

Value Emitter::below(Value a, Value b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, a, b);
}

Value Emitter::getBytes(Value elements, ViewType type) {
  if (type.getElementBits() >= CHAR_BIT)
    return mul(elements, type.getBytes(1));
  // The offset may be negative.
  return createOrFold<arith::ShRSIOp>(
      elements,
      constant(llvm::Log2_64(type.getElementsIn(1)), elements.getType()));
}

Value Emitter::getBytes(Value count, Value step, ViewType type) {
  if (type.getElementBits() >= CHAR_BIT)
    return createOrFold<arith::MulIOp>(count, getBytes(step, type));
  return getBytes(createOrFold<arith::MulIOp>(count, step), type);
}

Value Emitter::both(Value a, Value b) {
  if (matchPattern(a, m_One()))
    return b;
  return createOrFold<arith::AndIOp>(a, b);
}

Value Emitter::getThread() {
  auto thread = ThreadIdOp::create(*this);
  return getScope(thread) == Group::Warp ? rem(thread, threadsPerWarp) : thread;
}

SmallVector<Value> Emitter::evaluate(ArrayRef<AxisLeaf> leaves, Value index,
                                     unsigned rank) {
  SmallVector<Value> position(rank, constant(0));
  int64_t period = 1;
  for (const AxisLeaf &leaf : leaves) {
    bool last = &leaf == &leaves.back();
    if (leaf.step != 0) {
      Value digit = div(index, period);
      if (!last)
        digit = rem(digit, leaf.extent);
      position[leaf.axis] = add(position[leaf.axis], mul(digit, leaf.step));
    }
    if (!last)
      period *= leaf.extent;
  }
  return position;
}

SmallVector<Value> Emitter::getOrigin(const ResolvedView &view) {
  SmallVector<Value> origin(view.numAxes, constant(0));
  for (const ResolvedView::Offset &offset : view.offsets) {
    auto index = dyn_cast<Value>(offset.index);
    if (!index)
      index = constant(*getConstantIntValue(offset.index));
    for (auto [sum, part] :
         llvm::zip(origin, evaluate(offset.mode, index, view.numAxes)))
      sum = add(sum, part);
  }
  return origin;
}

Value Emitter::getSharedPointer(Value address) {
  auto type = getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  return LLVM::IntToPtrOp::create(*this, type, address);
}

Value Emitter::advance(Value pointer, int64_t bytes) {
  if (bytes == 0)
    return pointer;
  Value distance =
      constant(bytes, getIntegerType(llvm::isInt<32>(bytes) ? 32 : 64));
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             ValueRange(distance));
}

void Emitter::when(Value condition, function_ref<void()> body) {
  if (matchPattern(condition, m_One()))
    return body();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  body();
}

SmallVector<Value> Emitter::assembly(StringRef text, StringRef constraints,
                                     TypeRange results, ValueRange operands) {
  Type type;
  if (results.size() == 1)
    type = results.front();
  else if (!results.empty())
    type = LLVM::LLVMStructType::getLiteral(getContext(),
                                            llvm::to_vector(results));
  auto call = LLVM::InlineAsmOp::create(
      *this, type, operands, text, constraints, /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  if (results.size() <= 1)
    return call->getResults();
  SmallVector<Value> values;
  for (int64_t index : llvm::seq<int64_t>(results.size()))
    values.push_back(LLVM::ExtractValueOp::create(*this, call.getRes(), index));
  return values;
}

SmallVector<Value> Emitter::updateInPlace(StringRef text, ValueRange registers,
                                          ValueRange inputs) {
  SmallVector<std::string> constraints;
  for (Type type : registers.getTypes())
    constraints.push_back(("=" + getRegisterConstraint(type)).str());
  for (size_t index : llvm::seq(registers.size()))
    constraints.push_back(std::to_string(index));
  for (Type type : inputs.getTypes())
    constraints.push_back(getRegisterConstraint(type).str());
  return assembly(text, llvm::join(constraints, ","), registers.getTypes(),
                  llvm::to_vector(llvm::concat<Value>(registers, inputs)));
}

// 16-bit elements go through vectors, which NVPTX keeps in one register and
// fills with one conversion.
SmallVector<Value> Emitter::packWords(ValueRange elements) {
  SmallVector<Value> words;
  if (elements.empty())
    return words;
  unsigned bits = elements.front().getType().getIntOrFloatBitWidth();
  for (size_t first = 0; first < elements.size(); first += 32 / bits) {
    ValueRange parts = elements.drop_front(first).take_front(32 / bits);
    if (parts.size() == 2 && bits == 16) {
      words.push_back(createOrFold<LLVM::BitcastOp>(
          getI32Type(), makePair(parts[0], parts[1])));
      continue;
    }
    Value word;
    for (auto [index, part] : llvm::enumerate(parts)) {
      Value field = resize(bitcast(part, getIntegerType(bits)), 32);
      word = index == 0 ? field
                        : createOrFold<arith::OrIOp>(
                              word, createOrFold<arith::ShLIOp>(
                                        field, constant(index * bits)));
    }
    words.push_back(word);
  }
  return words;
}

SmallVector<Value> Emitter::unpackWords(ValueRange words, Type elementType) {
  unsigned bits = elementType.getIntOrFloatBitWidth();
  SmallVector<Value> elements;
  for (Value word : words) {
    if (bits == 16) {
      Value pair =
          createOrFold<LLVM::BitcastOp>(VectorType::get(2, elementType), word);
      elements.append({getHalf(pair, 0), getHalf(pair, 1)});
      continue;
    }
    for (unsigned shift = 0; shift < 32; shift += bits) {
      Value field = shift == 0
                        ? word
                        : createOrFold<arith::ShRUIOp>(word, constant(shift));
      elements.push_back(bitcast(resize(field, bits), elementType));
    }
  }
  return elements;
}

Value Emitter::bitcast(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return createOrFold<arith::BitcastOp>(type, value);
}

Value Emitter::resize(Value value, unsigned bits) {
  unsigned current = value.getType().getIntOrFloatBitWidth();
  if (current == bits)
    return value;
  if (current < bits)
    return createOrFold<arith::ExtUIOp>(getIntegerType(bits), value);
  return createOrFold<arith::TruncIOp>(getIntegerType(bits), value);
}

Value Emitter::joinWords(Value low, uint32_t high) {
  Value wide = arith::ExtUIOp::create(*this, getI64Type(), low);
  return arith::OrIOp::create(*this, wide,
                              constant(llvm::Make_64(high, 0), getI64Type()));
}

Value Emitter::makePair(Value low, Value high) {
  Value pair = LLVM::PoisonOp::create(*this, VectorType::get(2, low.getType()));
  pair = LLVM::InsertElementOp::create(*this, pair, low, constant(0));
  return LLVM::InsertElementOp::create(*this, pair, high, constant(1));
}

Value Emitter::getHalf(Value pair, unsigned index) {
  return LLVM::ExtractElementOp::create(*this, pair, constant(index));
}

StringRef truchet::getRegisterConstraint(Type type) {
  switch (type.getIntOrFloatBitWidth()) {
  case 1:
    return "b";
  case 16:
    return "h";
  case 32:
    return type.isF32() ? "f" : "r";
  default:
    return type.isF64() ? "d" : "l";
  }
}

StringRef truchet::getSpaceName(Value pointer) {
  switch (NVVM::NVVMMemorySpace(
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace())) {
  case NVVM::NVVMMemorySpace::Shared:
    return "shared";
  case NVVM::NVVMMemorySpace::SharedCluster:
    return "shared::cluster";
  default:
    return "global";
  }
}
