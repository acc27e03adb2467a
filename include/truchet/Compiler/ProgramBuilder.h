//===- ProgramBuilder.h - Building a kernel op by op ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What a front end needs of MLIR, in a header that names no MLIR type. Ops are
// made by name, so a new op needs nothing here.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_PROGRAMBUILDER_H
#define TRUCHET_COMPILER_PROGRAMBUILDER_H

#include "truchet/Compiler/Program.h"

#include "llvm/ADT/ArrayRef.h"

#include <optional>

namespace truchet {

class Layout;

class ProgramBuilder {
public:
  /// Handles, which are valid until `finish`.
  struct Type {
    const void *pointer;
  };
  struct Attribute {
    const void *pointer;
  };
  struct Location {
    const void *pointer;
  };
  struct Value {
    void *pointer;
  };
  struct Op {
    void *pointer;
  };

  /// A run-time extent, offset or size.
  static constexpr int64_t dynamic = INT64_MIN;

  struct Argument {
    std::string name;
    Type type;
    std::optional<int64_t> unitStrideMode, alignment;
    /// Such as "u32", where `type` does not tell it.
    std::optional<std::string> hostType;
  };

  struct OpSpec {
    std::string name;
    Location location;
    /// One list for each operand that the op declares.
    std::vector<std::vector<Value>> operands;
    /// Inferred if absent.
    std::optional<std::vector<Type>> results;
    std::vector<std::pair<std::string, Attribute>> attributes;
    /// Each region gets one block, with arguments of these types.
    std::vector<std::vector<Type>> regions;
  };

  ProgramBuilder();
  ~ProgramBuilder();

  /// Any type without parameters, as MLIR spells it: "bf16", "!truchet.ring".
  llvm::Expected<Type> getType(llvm::StringRef name);
  Type getTileType(llvm::ArrayRef<int64_t> shape, Type element);
  llvm::Expected<Type> getViewType(llvm::ArrayRef<int64_t> shape, Type element,
                                   llvm::StringRef space, Location location);
  Type getVariableType(Type value);

  /// A number of a scalar type, or a tile filled with it.
  Attribute getInteger(Type type, int64_t value);
  Attribute getFloat(Type type, double value);
  Attribute getIndex(int64_t value);
  Attribute getIndices(llvm::ArrayRef<int64_t> values);
  Attribute getString(llvm::StringRef text);
  Attribute getUnit();
  Attribute getLayout(const Layout &layout);
  /// `kind` is cmpi, cmpf, fastmath, space, reduction, queue or group.
  llvm::Expected<Attribute> getEnum(llvm::StringRef kind, llvm::StringRef name);

  Location getLocation(llvm::StringRef file, unsigned line, unsigned column,
                       std::optional<Location> caller);

  /// Starts the kernel. Ops go into its body until told otherwise.
  llvm::Expected<Op> createKernel(llvm::StringRef name, llvm::StringRef arch,
                                  llvm::ArrayRef<Argument> arguments,
                                  Location location);
  /// Verifies the op at once, unless its regions still lack their terminators.
  llvm::Expected<Op> create(const OpSpec &spec);
  void setAttribute(Op op, llvm::StringRef name, Attribute value);
  std::vector<Value> getResults(Op op);
  std::vector<Value> getRegionArguments(Op op, unsigned region);

  void insertAtEnd(Op op, unsigned region);
  void insertBefore(Op op);
  /// Replaces `op`, which has no results, by the contents of its regions, if
  /// these only compute values and may run unconditionally.
  bool speculate(Op op);

  /// Verifies the kernel and turns its variables into SSA values.
  llvm::Expected<Program> finish();

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace truchet

#endif // TRUCHET_COMPILER_PROGRAMBUILDER_H
