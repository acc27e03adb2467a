//===- HostArgument.h - The SPEC of --arg -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMMAND_HOSTARGUMENT_H
#define TRUCHET_COMMAND_HOSTARGUMENT_H

#include "truchet/Command/HostTensor.h"
#include "truchet/Runtime/Argument.h"

namespace truchet::command {

/// An argument given as text, on the command line or as a kernel's example.
/// Parsing reads no elements, so that compiling for a huge tensor is free.
class HostArgument {
public:
  enum class Kind : uint8_t { None, Scalar, Tensor };

  /// How bare PTX takes a tensor by a tensor map.
  struct TensorMap {
    /// In the order of the tensor's shape.
    llvm::SmallVector<unsigned> box;
    unsigned swizzleBytes = 0;
  };

  /// `name` seeds random data, and is used in errors.
  static llvm::Expected<HostArgument> parse(llvm::StringRef name,
                                            llvm::StringRef spec);

  /// Fills the tensor, once.
  llvm::Error load();

  /// As a kernel's argument; a scalar takes `scalarType` if there is one. The
  /// address is a real one only after `load`.
  llvm::Expected<runtime::Argument>
  get(std::optional<DataType> scalarType) const;
  /// A scalar's bits in `type`.
  llvm::Expected<uint64_t> encodeScalar(ElementType type) const;

  /// An error that starts with the argument's name.
  llvm::Error refuse(const llvm::Twine &reason) const;

  std::string name;
  Kind kind = Kind::None;
  /// A scalar's own type, which a bare number lacks.
  std::optional<ElementType> scalarType;
  HostTensor tensor;
  std::optional<TensorMap> tensorMap;
  /// Lets a large tensor's random data repeat, which makes it much quicker to
  /// fill. It is for runs whose results nobody reads.
  bool mayRepeat = false;

private:
  llvm::Error parseTensorMap(llvm::StringRef &spec);
  llvm::Error parseShape(llvm::StringRef spec);
  llvm::Error parseFile(llvm::StringRef path, std::optional<ElementType> type);
  llvm::Error parseValue(llvm::StringRef spec);
  llvm::Error loadFile();
  void fillRandomly();

  /// The scalar's text.
  std::string number;
  /// The listed elements, which repeat to fill the tensor.
  std::vector<uint64_t> elements;
  std::unique_ptr<llvm::MemoryBuffer> file;
};

} // namespace truchet::command

#endif // TRUCHET_COMMAND_HOSTARGUMENT_H
