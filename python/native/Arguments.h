//===- Arguments.h - Python objects as arguments ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PYTHON_NATIVE_ARGUMENTS_H
#define TRUCHET_PYTHON_NATIVE_ARGUMENTS_H

#include "Bindings.h"
#include "truchet/Runtime/Argument.h"
#include "truchet/Runtime/Streams.h"

#include <nanobind/ndarray.h>

namespace truchet::python {

/// An attribute of truchet._arrays, which is never released.
nanobind::handle getFromArrays(const char *name);

/// A matrix with its modes swapped, at a fraction of the cost of a library's
/// own view.
struct Transposed {
  nanobind::object matrix;
};

/// A tensor's memory with other extents and strides, in elements. Whoever
/// launches with it vouches that it stays within the tensor.
struct Strided {
  nanobind::object tensor;
  std::vector<int64_t> shape, strides;
};

/// Borrows the memory of one call's Python objects, without copying any.
class Arguments {
public:
  static constexpr int onHost = -1;

  /// Appends a tensor or a number, or raises an error that names it. A number
  /// takes `scalarType` if there is one.
  void add(nanobind::handle object, llvm::StringRef name,
           std::optional<DataType> scalarType);

  /// Takes the tensor of `_arrays.use_workspace`, if any, after the last `add`.
  void addWorkspace();

  llvm::ArrayRef<runtime::Argument> get() const { return arguments; }
  /// Null unless the caller has given one.
  const runtime::Argument *getWorkspace() const {
    return workspace ? &*workspace : nullptr;
  }
  /// The ordinal of the GPU that all the tensors are on, or `onHost`.
  int getDevice() const { return device; }
  /// The current stream of the first tensor's library, or else the default one.
  CUstream getStream() const { return stream; }
  llvm::ArrayRef<runtime::ForeignTensor> getForeignTensors() const {
    return foreignTensors;
  }
  nanobind::handle getFirstTensor() const { return firstTensor; }

  /// Whether `add` should make the data of an Example, or only describe it.
  bool loadExamples = true;

private:
  bool tryExchange(nanobind::handle object, llvm::StringRef name);
  void addExported(nanobind::handle object, llvm::StringRef name,
                   std::optional<DataType> scalarType);
  void addNumber(nanobind::handle number, llvm::StringRef name,
                 std::optional<DataType> scalarType);
  void addDlpack(const nanobind::dlpack::dltensor &tensor, uint64_t flags,
                 nanobind::handle object, llvm::StringRef name);
  void place(nanobind::handle tensor, llvm::StringRef name, int ordinal);
  /// Notes the current stream, if known, of the last tensor's library.
  void addStream(std::optional<CUstream> current, llvm::StringRef name);
  /// The stream that a library should make wait for its tensor.
  CUstream getWaitingStream() const;

  llvm::SmallVector<runtime::Argument, 12> arguments;
  std::optional<runtime::Argument> workspace;
  nanobind::object workspaceOwner;
  llvm::SmallVector<nanobind::object, 0> capsules;
  nanobind::handle firstTensor;
  llvm::StringRef firstName;
  int device = onHost;
  CUstream stream = nullptr;
  bool hasStream = false;
  llvm::SmallVector<runtime::ForeignTensor, 0> foreignTensors;
  /// The exchange table that was last asked for its stream.
  const void *askedTable = nullptr;
};

} // namespace truchet::python

#endif // TRUCHET_PYTHON_NATIVE_ARGUMENTS_H
