//===- DataType.h - The table of element types ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What the compiler, the runtime, the command and the Python package know of an
// element type is its row of this table. Sizes are in bits, since an element
// need not be a whole byte.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_BUNDLE_DATATYPE_H
#define TRUCHET_BUNDLE_DATATYPE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MathExtras.h"

#include <climits>
#include <optional>

namespace llvm {
struct fltSemantics;
} // namespace llvm

namespace truchet {

/// A type that memory can hold. The numbers are those of the C API, so a new
/// type goes last.
enum class DataType : uint8_t {
  F16,
  BF16,
  F32,
  F64,
  E4M3,
  E5M2,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  /// A condition, in a byte of its own. Any byte but zero is true.
  Bool,
  /// Two share a byte, with the first in the low half.
  E2M1,
  /// A power of two, with neither a sign nor a zero.
  E8M0
};

struct DataTypeInfo {
  DataType type;
  /// As users write it, and as bundles store it.
  llvm::StringLiteral name;
  int64_t bits;
  /// The format of a float. An integer has none.
  const llvm::fltSemantics &(*getSemantics)();
  /// MLIR's integers have no sign, so several rows may share this.
  llvm::StringLiteral mlirName;
  llvm::StringLiteral ptxName;
  /// A CUtensorMapDataType. It matters to TMA's reductions; other copies see
  /// only its size. A map of e2m1 counts bytes.
  unsigned tensorMapType;
  /// A DLDataTypeCode, which DLPack pairs with the bits.
  uint8_t dlpackCode;
  /// NumPy (with ml_dtypes), PyTorch and the array API agree on this name.
  /// For e2m1 it is PyTorch's, and names a pair.
  llvm::StringLiteral numpyName;
  /// In the header of a .npy file. "V" stands for raw bytes, which is how NumPy
  /// saves the types of ml_dtypes.
  llvm::StringLiteral npyCode;
};

/// Every row, in the order of DataType.
llvm::ArrayRef<DataTypeInfo> getDataTypes();
const DataTypeInfo &getInfo(DataType type);

inline llvm::StringRef getName(DataType type) { return getInfo(type).name; }
inline int64_t getBits(DataType type) { return getInfo(type).bits; }
inline bool isInteger(DataType type) { return !getInfo(type).getSemantics; }
/// Whether `type` is an integer without a sign, as `Bool` is too.
bool isUnsigned(DataType type);

/// The magnitude that a conversion to a narrow float gives in place of an
/// overflow. Other types do not saturate in this way.
std::optional<double> getSaturationLimit(DataType type);

/// The type that users call `name`.
std::optional<DataType> parseDataType(llvm::StringRef name);
/// The names of all types, for a message: "f16, bf16, ...".
std::string listDataTypes();

/// The bytes that `elements` of `bits` each take, rounded up.
inline int64_t getBytes(int64_t elements, int64_t bits) {
  return llvm::divideCeilSigned(elements * bits, CHAR_BIT);
}
/// The whole elements of `bits` each that fit in `bytes`.
inline int64_t getElementsIn(int64_t bytes, int64_t bits) {
  return bytes * CHAR_BIT / bits;
}

} // namespace truchet

#endif // TRUCHET_BUNDLE_DATATYPE_H
