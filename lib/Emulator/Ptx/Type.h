//===- Type.h - The types that PTX names ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_TYPE_H
#define TRUCHET_LIB_EMULATOR_PTX_TYPE_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

/// Each type's name in C++ and in PTX, and its width in bits.
#define TRUCHET_PTX_TYPES(TYPE)                                                \
  TYPE(Pred, "pred", 1)                                                        \
  TYPE(B8, "b8", 8)                                                            \
  TYPE(B16, "b16", 16)                                                         \
  TYPE(B32, "b32", 32)                                                         \
  TYPE(B64, "b64", 64)                                                         \
  TYPE(B128, "b128", 128)                                                      \
  TYPE(U8, "u8", 8)                                                            \
  TYPE(U16, "u16", 16)                                                         \
  TYPE(U32, "u32", 32)                                                         \
  TYPE(U64, "u64", 64)                                                         \
  TYPE(S8, "s8", 8)                                                            \
  TYPE(S16, "s16", 16)                                                         \
  TYPE(S32, "s32", 32)                                                         \
  TYPE(S64, "s64", 64)                                                         \
  TYPE(F16, "f16", 16)                                                         \
  TYPE(F16x2, "f16x2", 32)                                                     \
  TYPE(BF16, "bf16", 16)                                                       \
  TYPE(BF16x2, "bf16x2", 32)                                                   \
  TYPE(TF32, "tf32", 32)                                                       \
  TYPE(F32, "f32", 32)                                                         \
  TYPE(F32x2, "f32x2", 64)                                                     \
  TYPE(F64, "f64", 64)                                                         \
  TYPE(E4M3, "e4m3", 8)                                                        \
  TYPE(E5M2, "e5m2", 8)                                                        \
  TYPE(E4M3x2, "e4m3x2", 16)                                                   \
  TYPE(E5M2x2, "e5m2x2", 16)                                                   \
  TYPE(E2M1, "e2m1", 4)                                                        \
  TYPE(E2M3, "e2m3", 6)                                                        \
  TYPE(E3M2, "e3m2", 6)                                                        \
  TYPE(UE8M0, "ue8m0", 8)                                                      \
  TYPE(UE4M3, "ue4m3", 8)                                                      \
  TYPE(E2M1x2, "e2m1x2", 8)                                                    \
  TYPE(E2M3x2, "e2m3x2", 16)                                                   \
  TYPE(E3M2x2, "e3m2x2", 16)                                                   \
  TYPE(UE8M0x2, "ue8m0x2", 16)                                                 \
  TYPE(E2M1x4, "e2m1x4", 16)                                                   \
  TYPE(E2M3x4, "e2m3x4", 32)                                                   \
  TYPE(E3M2x4, "e3m2x4", 32)                                                   \
  TYPE(E4M3x4, "e4m3x4", 32)                                                   \
  TYPE(E5M2x4, "e5m2x4", 32)

namespace truchet::emulator {

enum class Type : uint8_t {
#define TRUCHET_ENUMERATOR(name, spelling, bits) name,
  TRUCHET_PTX_TYPES(TRUCHET_ENUMERATOR)
#undef TRUCHET_ENUMERATOR
};

/// Takes the spelling without its dot.
std::optional<Type> parseType(llvm::StringRef spelling);
llvm::StringRef getSpelling(Type type);
unsigned getBits(Type type);

inline unsigned getBytes(Type type) { return (getBits(type) + 7) / 8; }
/// The number of 32-bit register slots that hold a value.
inline unsigned getSlots(Type type) { return (getBits(type) + 31) / 32; }
inline bool isSigned(Type type) {
  return type >= Type::S8 && type <= Type::S64;
}
inline bool isInteger(Type type) {
  return type >= Type::B8 && type <= Type::S64;
}
inline bool isFloat(Type type) { return type >= Type::F16; }
/// The formats that came with Blackwell, which only `cvt` and MMAs know.
inline bool isMicroFloat(Type type) { return type >= Type::E2M1; }

enum class Space : uint8_t {
  Generic,
  Global,
  Const,
  Shared,
  SharedCluster,
  Local,
  Param,
  Register,
  Tensor,
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_TYPE_H
