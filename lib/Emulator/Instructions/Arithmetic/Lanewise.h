//===- Lanewise.h - From one lane to a warp ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `lanewise([](float a, float b) { return a + b; })` is the handler that adds
// in all lanes, in a loop that the C++ compiler vectorizes. The parameters take
// the instruction's uses in order; one of type `Mode` takes its qualifiers.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_LANEWISE_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_LANEWISE_H

#include "Ptx/Program.h"

#include <utility>

namespace truchet::emulator {
namespace detail {

template <typename T>
constexpr unsigned slotsOf = std::is_same_v<T, Mode> ? 0 : (sizeof(T) + 3) / 4;

template <typename T>
struct Reader {
  Reader(const Row *registers, const Instruction &instruction, unsigned first)
      : low(registers[instruction.uses[first]]),
        high(registers[instruction.uses[first + slotsOf<T> - 1]]) {}
  T operator[](unsigned lane) const {
    if constexpr (sizeof(T) == 8)
      return llvm::bit_cast<T>(uint64_t(high[lane]) << 32 | low[lane]);
    else if constexpr (sizeof(T) == 4)
      return llvm::bit_cast<T>(low[lane]);
    else
      return T(low[lane]);
  }
  const Row &low, &high;
};

template <>
struct Reader<Mode> {
  Reader(const Row *, const Instruction &instruction, unsigned)
      : mode(instruction.mode) {}
  Mode operator[](unsigned) const { return mode; }
  Mode mode;
};

template <typename Function, typename Result, typename... Readers>
void applyToLanes(Row *registers, const Instruction &instruction,
                  Readers... readers) {
  Row low, high;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    Result result = Function()(readers[lane]...);
    if constexpr (sizeof(Result) == 8) {
      low[lane] = llvm::bit_cast<uint64_t>(result);
      high[lane] = llvm::bit_cast<uint64_t>(result) >> 32;
    } else if constexpr (sizeof(Result) == 4) {
      low[lane] = llvm::bit_cast<uint32_t>(result);
    } else if constexpr (std::is_same_v<Result, bool>) {
      low[lane] = result ? ~0u : 0;
    } else {
      low[lane] = result;
    }
  }
  registers[instruction.defs[0]] = low;
  if constexpr (sizeof(Result) == 8)
    registers[instruction.defs[1]] = high;
}

template <typename Function, typename Result, typename... Arguments>
Compute makeHandler(Result (Function::*)(Arguments...) const) {
  return [](Row *registers, const Instruction &instruction) {
    unsigned next = 0;
    // Braces evaluate their elements in order.
    std::tuple<Reader<Arguments>...> readers{
        Reader<Arguments>(registers, instruction,
                          std::exchange(next, next + slotsOf<Arguments>))...};
    std::apply(
        [&](auto... each) {
          applyToLanes<Function, Result>(registers, instruction, each...);
        },
        readers);
  };
}

} // namespace detail

template <typename Function>
Compute lanewise(Function) {
  return detail::makeHandler(&Function::operator());
}

/// Calls `make` with a zero of the C++ type for an integer type of 16 bits or
/// more. Null for any other type.
template <typename Make>
Compute forInteger(Type type, Make make) {
  switch (type) {
  case Type::B16:
  case Type::U16:
    return make(uint16_t());
  case Type::S16:
    return make(int16_t());
  case Type::B32:
  case Type::U32:
    return make(uint32_t());
  case Type::S32:
    return make(int32_t());
  case Type::B64:
  case Type::U64:
    return make(uint64_t());
  case Type::S64:
    return make(int64_t());
  default:
    return nullptr;
  }
}

/// Likewise, where the result's low bits depend only on the operands' low bits.
template <typename Make>
Compute forWord(Type type, Make make) {
  if (getBits(type) > 64)
    return nullptr;
  return getBits(type) == 64 ? make(uint64_t()) : make(uint32_t());
}

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_LANEWISE_H
