//===- HostTensor.h - A dense tensor on the host ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMMAND_HOSTTENSOR_H
#define TRUCHET_COMMAND_HOSTTENSOR_H

#include "truchet/Bundle/DataType.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace truchet::command {

/// An element type, with the means to read and write its values.
struct ElementType {
  DataType storage = DataType::F32;

  static std::optional<ElementType> parse(llvm::StringRef name);
  std::string getName() const { return truchet::getName(storage).str(); }
  int64_t getBits() const { return truchet::getBits(storage); }
  /// The bytes that one value takes as a kernel's parameter.
  size_t getScalarBytes() const { return getBytes(1, getBits()); }

  /// The bits of the number that `text` spells, if this type has it.
  std::optional<uint64_t> encode(llvm::StringRef text) const;
  /// The bits of `value`: rounded to a real type, exact in an integer one.
  std::optional<uint64_t> encode(double value) const;
  double decode(uint64_t bits) const;

  bool operator==(const ElementType &) const = default;
};

struct HostTensor {
  static constexpr unsigned maxRank = 32;
  static constexpr unsigned alignment = 256;

  ElementType type;
  llvm::SmallVector<int64_t, 4> shape;
  /// Whether the first mode is the contiguous one, not the last.
  bool isColumnMajor = false;
  /// Null until `allocate`.
  std::unique_ptr<llvm::WritableMemoryBuffer> data;

  /// Fails on a negative extent, and where sizes and strides would overflow.
  llvm::Error verifyShape() const;
  uint64_t getCount() const;
  uint64_t getBytes() const {
    return truchet::getBytes(getCount(), type.getBits());
  }
  llvm::SmallVector<int64_t, 4> getStrides() const;
  /// As --arg spells it, such as "bf16[512,64]".
  std::string describe() const;

  llvm::Error allocate();
  /// By position in memory.
  uint64_t get(uint64_t index) const;
  void set(uint64_t index, uint64_t bits);
  /// Moves the elements into the other order.
  llvm::Error reorder();
};

/// A view of the bytes of a .npy file.
struct NpyFile {
  static llvm::Expected<NpyFile> parse(llvm::StringRef bytes);
  static std::string write(const HostTensor &tensor);

  /// Copies the elements, in the file's order.
  llvm::Expected<HostTensor> read() const;

  /// Has no data.
  HostTensor tensor;
  bool isBigEndian = false;
  llvm::StringRef elements;
};

} // namespace truchet::command

#endif // TRUCHET_COMMAND_HOSTTENSOR_H
