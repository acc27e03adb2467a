//===- Syntax.h - PTX as it is written --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_SYNTAX_H
#define TRUCHET_LIB_EMULATOR_PTX_SYNTAX_H

#include "Ptx/Type.h"
#include "truchet/Emulator/Results.h"

#include "llvm/Support/Error.h"

#include <array>
#include <map>
#include <memory>
#include <vector>

namespace truchet::emulator {

struct Position {
  unsigned line = 0;
  unsigned column = 0;
};

struct Operand {
  enum Kind : uint8_t {
    /// `name`, `!name` or `name+value`.
    Name,
    Integer,
    /// `value` holds the bits of a float or a double.
    Float32,
    Float64,
    /// `_`.
    Sink,
    /// `{a, b}`.
    Vector,
    /// `[a]` or `[a, {b, c}]`.
    Address,
    /// `name[index]`, whose index is the only element.
    Element,
    /// `(a, b)`.
    List,
    /// `a|b`.
    Pair,
  };
  Kind kind = Sink;
  bool negated = false;
  Position position;
  llvm::StringRef name;
  uint64_t value = 0;
  std::vector<Operand> elements;
  /// In an initializer, `0xFF00(name)` selects byte 1 of an address.
  uint8_t byte = 0;
};

struct Variable {
  llvm::StringRef name;
  Position position;
  Space space = Space::Register;
  Type type = Type::B32;
  unsigned alignment = 0;
  uint64_t size = 0;
  /// 2 or 4 for a vector.
  unsigned length = 1;
  /// A texture, a sampler or a surface.
  bool isOpaque = false;
  /// The N of `%r<N>`.
  std::optional<uint64_t> numbered;
  bool external = false;
  /// The elements in order, with nested braces flattened.
  std::vector<Operand> initializer;
};

/// Variables that the driver supplies to a module that needs them: what
/// `malloc` divides, and what cooperative groups synchronize a grid or several
/// warps with.
constexpr llvm::StringLiteral heapName = "a block from malloc";
constexpr llvm::StringLiteral gridWorkspaceName = "the grid's barrier";
constexpr llvm::StringLiteral groupScratchName = "reserved shared memory";

/// A `.loc` directive.
struct SourceLine {
  unsigned file = 0, line = 0, column = 0;
  /// An index in `Module::sourceLines`; 0 for none.
  unsigned inlinedAt = 0;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, Declaration, Open, Close };
  Kind kind = Instruction;
  Position position;
  /// The opcode with its qualifiers, or the label.
  llvm::StringRef name;
  std::optional<Operand> guard;
  /// A label has those of the `.branchtargets` that it names.
  std::vector<Operand> operands;
  /// An index in `Function::variables`.
  unsigned variable = 0;
  /// An index in `Module::sourceLines`; 0 for none.
  unsigned sourceLine = 0;
  /// Its operands may be PTX, but the parser does not know their form.
  bool isUnread = false;
};

using Dim3 = std::array<unsigned, 3>;

inline uint64_t getVolume(const Dim3 &dim) {
  return uint64_t(dim[0]) * dim[1] * dim[2];
}

struct Function {
  llvm::StringRef name;
  Position position;
  bool isEntry = false;
  bool hasBody = false;
  std::vector<Variable> results, parameters, variables;
  std::vector<Statement> body;
  std::optional<Dim3> requiredBlock, maxBlock, requiredCluster;
  bool explicitCluster = false;
  /// A directive that is not modelled, and ends a run of the function.
  llvm::StringRef lackingDirective;
  unsigned maxRegisters = 0, minCtasPerSm = 0, maxClusterRank = 0;
};

struct Module {
  /// Every name in the module points into this.
  std::string text;
  std::string fileName;
  llvm::StringRef target;
  Position targetPosition;
  /// The target has the option `debug`, as from nvcc -G.
  bool isDebug = false;
  /// Its `.version` is later than the ISA that the emulator is written from.
  bool isNewer = false;
  std::vector<Variable> variables;
  std::vector<Function> functions;
  /// Each `.alias`, and the function that it stands for.
  std::vector<std::pair<llvm::StringRef, llvm::StringRef>> aliases;
  std::map<unsigned, std::string> files;
  std::vector<SourceLine> sourceLines{1};

  llvm::Error makeError(FindingKind kind, Position position,
                        const llvm::Twine &message) const;
};

/// Fails with a `FindingError`.
llvm::Expected<std::unique_ptr<Module>>
parseModule(llvm::StringRef text, llvm::StringRef fileName, uint64_t maxBytes);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_SYNTAX_H
