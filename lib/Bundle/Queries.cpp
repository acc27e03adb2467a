//===- Queries.cpp - Questions about a bundle -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/Queries.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::bundle;

const Workspace *bundle::findWorkspace(const Bundle &bundle, unsigned index) {
  size_t first = bundle.parameters.size();
  if (index < first || index - first >= bundle.workspaces.size())
    return nullptr;
  return &bundle.workspaces[index - first];
}

StringRef bundle::getName(const Bundle &bundle, unsigned index) {
  const Workspace *workspace = findWorkspace(bundle, index);
  return workspace ? workspace->name : bundle.parameters[index].name;
}

std::string bundle::format(const Expression &expression, const Bundle &bundle) {
  auto name = [&] { return getName(bundle, expression.parameter).str(); };
  auto infix = [&](StringRef symbol) {
    auto operand = [&](unsigned index) {
      const Expression &inner = expression.operands[index];
      std::string text = format(inner, bundle);
      return inner.operands.empty() ? text : "(" + text + ")";
    };
    return formatv("{0} {1} {2}", operand(0), symbol, operand(1)).str();
  };
  auto call = [&](StringRef function) {
    return formatv("{0}({1}, {2})", function,
                   format(expression.operands[0], bundle),
                   format(expression.operands[1], bundle))
        .str();
  };
  using enum Expression::Kind;
  switch (expression.kind) {
  case Constant:
    return std::to_string(expression.value);
  case Scalar:
    return name();
  case Extent:
    return formatv("{0}.shape[{1}]", name(), expression.value);
  case Stride:
    return formatv("{0}.stride[{1}]", name(), expression.value);
  case SmCount:
    return "sm_count";
  case ResidentClusters:
    return "resident_clusters";
  case Add:
    return infix("+");
  case Sub:
    return infix("-");
  case Mul:
    return infix("*");
  case FloorDiv:
    return infix("//");
  case Mod:
    return infix("%");
  case CeilDiv:
    return call("ceil_div");
  case Min:
    return call("min");
  case Max:
    return call("max");
  }
  llvm_unreachable("unknown expression");
}

static const Parameter *findScalar(const Bundle &bundle, unsigned index) {
  if (index >= bundle.parameters.size() || bundle.parameters[index].isTensor)
    return nullptr;
  return &bundle.parameters[index];
}

/// Empty unless `index` names a tensor.
static std::optional<size_t> getRank(const Bundle &bundle, unsigned index) {
  if (const Workspace *workspace = findWorkspace(bundle, index))
    return workspace->shape.size();
  if (index >= bundle.parameters.size() || !bundle.parameters[index].isTensor)
    return std::nullopt;
  return bundle.parameters[index].shape.size();
}

static bool namesWorkspace(const Expression &expression, const Bundle &bundle) {
  using enum Expression::Kind;
  if (expression.kind == Extent || expression.kind == Stride)
    return findWorkspace(bundle, expression.parameter);
  return any_of(expression.operands, [&](const Expression &operand) {
    return namesWorkspace(operand, bundle);
  });
}

static bool isValid(const Expression &expression, const Bundle &bundle) {
  using enum Expression::Kind;
  bool isLeaf = expression.operands.empty();
  switch (expression.kind) {
  case Constant:
  case SmCount:
    return isLeaf;
  case ResidentClusters: {
    int64_t launches = count_if(bundle.steps, [](const auto &step) {
      return std::holds_alternative<LaunchStep>(step);
    });
    return isLeaf && expression.value >= 0 &&
           expression.value < std::max<int64_t>(launches, 1);
  }
  case Scalar: {
    const Parameter *scalar = findScalar(bundle, expression.parameter);
    return isLeaf && scalar && isInteger(scalar->type);
  }
  case Extent:
  case Stride:
    return isLeaf && static_cast<uint64_t>(expression.value) <
                         getRank(bundle, expression.parameter).value_or(0);
  default:
    return expression.operands.size() == 2 && expression.value >= 0 &&
           isValid(expression.operands[0], bundle) &&
           isValid(expression.operands[1], bundle);
  }
}

static bool isValid(const Parameter &parameter, const Bundle &) {
  return isPowerOf2_32(parameter.alignment) &&
         (!parameter.unitStrideMode ||
          *parameter.unitStrideMode < parameter.shape.size());
}

static bool isValid(const Requirement &requirement, const Bundle &bundle) {
  return isValid(requirement.left, bundle) &&
         isValid(requirement.right, bundle);
}

static bool isValid(const Workspace &workspace, const Bundle &bundle) {
  return all_of(workspace.shape, [&](const Expression &extent) {
    return isValid(extent, bundle) && !namesWorkspace(extent, bundle);
  });
}

static bool isValid(const EntryArgument &argument, const Bundle &bundle) {
  using Kind = EntryArgument::Kind;
  switch (argument.kind) {
  case Kind::Address:
    return getRank(bundle, argument.index).has_value();
  case Kind::Scalar:
    return findScalar(bundle, argument.index);
  case Kind::Int32:
  case Kind::Int64:
    return isValid(argument.value, bundle);
  case Kind::TensorMap:
    return argument.index < bundle.tensorMaps.size();
  }
  llvm_unreachable("unknown entry argument");
}

template <typename Range>
static bool areValid(const Range &range, const Bundle &bundle) {
  return all_of(range, [&](const auto &item) { return isValid(item, bundle); });
}

static bool isValid(const TensorMap &map, const Bundle &bundle) {
  size_t rank = map.extents.size();
  return getRank(bundle, map.parameter) && rank >= 1 && rank <= 5 &&
         map.strides.size() == rank - 1 && map.box.size() == rank &&
         is_contained({0u, 32u, 64u, 128u}, map.swizzleBytes) &&
         areValid(map.extents, bundle) && areValid(map.strides, bundle);
}

static bool isValid(const std::variant<ZeroStep, LaunchStep> &step,
                    const Bundle &bundle) {
  if (const auto *zero = std::get_if<ZeroStep>(&step))
    return zero->workspace < bundle.workspaces.size();
  const auto &launch = std::get<LaunchStep>(step);
  return launch.threads && !is_contained(launch.cluster, 0u) &&
         areValid(launch.grid, bundle) && areValid(launch.arguments, bundle);
}

Error bundle::verify(const Bundle &bundle) {
  std::string fault;
  auto check = [&](const auto &items, StringRef noun) {
    for (auto [index, item] : enumerate(items))
      if (fault.empty() && !isValid(item, bundle))
        fault = formatv("{0} {1}", noun, index);
  };
  check(bundle.parameters, "parameter");
  check(bundle.requirements, "requirement");
  check(bundle.tensorMaps, "tensor map");
  check(bundle.workspaces, "workspace");
  check(bundle.steps, "step");
  if (fault.empty())
    return Error::success();
  return createStringError(fault + " of the bundle '" + bundle.name +
                           "' is malformed");
}
