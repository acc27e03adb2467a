//===- Bundle.h - A compiled kernel and how to launch it --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_BUNDLE_BUNDLE_H
#define TRUCHET_BUNDLE_BUNDLE_H

#include "truchet/Bundle/DataType.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace truchet::bundle {

/// A 64-bit integer expression over the arguments, evaluated at each launch.
struct Expression {
  enum class Kind : uint8_t {
    Constant,
    /// The integer scalar passed for `parameter`.
    Scalar,
    /// Of mode `value` of tensor `parameter`, in elements.
    Extent,
    Stride,
    SmCount,
    /// How many clusters of the enclosing launch the device holds at once.
    /// Outside a launch, they are those of launch number `value`.
    ResidentClusters,
    /// The operators. Where `value` is not zero, a result outside `-value - 1`
    /// to `value` refuses the launch, since the device's would have wrapped.
    /// A product whose first factor is zero does not evaluate its second.
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
    Min,
    Max
  };
  Kind kind = Kind::Constant;
  int64_t value = 0;
  unsigned parameter = 0;
  std::vector<Expression> operands;
};

/// A run-time argument, with the properties that the code was compiled for.
struct Parameter {
  std::string name;
  DataType type = DataType::F32;
  bool isTensor = false;
  /// One entry a mode; empty where the extent is a run-time value.
  std::vector<std::optional<int64_t>> shape;
  /// The mode whose stride is one, if the code relies on any.
  std::optional<unsigned> unitStrideMode;
  /// In bytes, of the address and of every other mode's stride.
  unsigned alignment = 1;
  /// Whether the kernel may store to the tensor.
  bool written = false;
};

/// A relation that the arguments must satisfy before anything launches.
struct Requirement {
  enum class Relation : uint8_t { Equal, LessEqual };
  Expression left;
  Relation relation = Relation::Equal;
  Expression right;
  std::string message;
  /// FILE:LINE:COL of the statement that asks for it.
  std::string location;
};

/// The recipe for a tiled TMA tensor map. Dimension 0 is contiguous.
struct TensorMap {
  unsigned parameter = 0;
  std::vector<Expression> extents;
  /// In elements, for dimensions 1 and up.
  std::vector<Expression> strides;
  std::vector<unsigned> box;
  /// 0, 32, 64 or 128.
  unsigned swizzleBytes = 0;
  /// Whether each 16 elements of 4 bits take 16 bytes of shared memory.
  bool hasGaps = false;
};

/// A scratch tensor that belongs to one call: row-major, dense, and aligned to
/// 256 bytes. Wherever an index names a tensor, the workspaces follow the
/// parameters: `parameters.size() + i` is workspace i.
struct Workspace {
  std::string name;
  DataType type = DataType::F32;
  /// These name no workspace. Their ResidentClusters is the first launch's.
  std::vector<Expression> shape;
};

/// One `.param` of an entry.
struct EntryArgument {
  enum class Kind : uint8_t {
    /// The address of tensor `index`.
    Address,
    /// The bits of scalar parameter `index`.
    Scalar,
    /// `value`, which must fit.
    Int32,
    Int64,
    /// The 128 bytes of tensor map `index`.
    TensorMap
  };
  Kind kind = Kind::Address;
  unsigned index = 0;
  Expression value;
};

/// The author's name for a range of dynamic shared memory, in bytes, or of a
/// CTA's warps. Names label findings and never change a verdict.
struct NamedRange {
  std::string name;
  unsigned begin = 0;
  unsigned size = 0;
};

struct LaunchStep {
  std::string entry;
  /// In CTAs. A grid with a zero extent launches nothing.
  std::array<Expression, 3> grid;
  std::array<unsigned, 3> cluster = {1, 1, 1};
  unsigned threads = 0;
  unsigned sharedBytes = 0;
  std::vector<EntryArgument> arguments;
  std::vector<NamedRange> buffers;
  std::vector<NamedRange> barriers;
  std::vector<NamedRange> roles;
  /// Whether it may start before the previous launch of its stream has ended.
  /// It is as right without that, so a reader may ignore this.
  bool isDependent = false;
  /// Where tiles take the most registers, for the warning of a spill: a
  /// FILE:LINE:COL, and then those of its callers. Empty if there are no tiles.
  std::vector<std::string> peakPressure;
};

struct ZeroStep {
  /// An index into the workspaces alone.
  unsigned workspace = 0;
};

/// A wait, fence or barrier that the compiler added, for `truchet report`.
struct Insertion {
  std::string kind;
  std::string reason;
  std::string location;
};

/// A costly decision of the compiler or of ptxas, with its cause and its cure.
struct Remark {
  std::string kind;
  std::string message;
  /// FILE:LINE:COL of the cause, and of the calls that led there, innermost
  /// first.
  std::string location;
  std::vector<std::string> callers;
  /// Whether whoever compiles the kernel is told without asking.
  bool isWarning = false;
};

/// Everything needed to run one specialization of a kernel.
struct Bundle {
  std::string name;
  std::string arch;
  std::string ptx;
  /// Empty if it was not assembled.
  std::string cubin;
  std::vector<Parameter> parameters;
  std::vector<Requirement> requirements;
  std::vector<TensorMap> tensorMaps;
  std::vector<Workspace> workspaces;
  std::vector<std::variant<ZeroStep, LaunchStep>> steps;
  std::vector<Insertion> insertions;
  std::vector<Remark> remarks;
};

} // namespace truchet::bundle

#endif // TRUCHET_BUNDLE_BUNDLE_H
