//===- BuilderBindings.cpp - The op builder in Python ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include "truchet/Compiler/ProgramBuilder.h"
#include "truchet/Layout/Layout.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace truchet;
using python::unwrap;

using Builder = ProgramBuilder;
using Shape = std::vector<int64_t>;
using Types = std::vector<Builder::Type>;

/// Errors that come with their location.
template <typename T>
static T compiled(llvm::Expected<T> value) {
  return unwrap(std::move(value), "CompileError");
}

static Builder::Attribute toAttribute(Builder &builder, nb::handle value) {
  if (nb::isinstance<Builder::Attribute>(value))
    return nb::cast<Builder::Attribute>(value);
  if (nb::isinstance<nb::bool_>(value))
    return builder.getUnit();
  if (nb::isinstance<nb::str>(value))
    return builder.getString(nb::cast<std::string>(value));
  if (nb::isinstance<Layout>(value))
    return builder.getLayout(nb::cast<const Layout &>(value));
  if (nb::isinstance<nb::int_>(value))
    return builder.getIndex(nb::cast<int64_t>(value));
  return builder.getIndices(nb::cast<Shape>(value));
}

static std::pair<Builder::Op, std::vector<Builder::Value>>
create(Builder &builder, std::string name, Builder::Location location,
       std::vector<std::vector<Builder::Value>> operands,
       std::optional<Types> results, const nb::dict &attributes,
       std::vector<Types> regions) {
  Builder::OpSpec spec{std::move(name),    location, std::move(operands),
                       std::move(results), {},       std::move(regions)};
  for (auto [key, value] : attributes)
    if (!value.is_none() && !value.is(Py_False))
      spec.attributes.emplace_back(nb::cast<std::string>(key),
                                   toAttribute(builder, value));
  Builder::Op op = compiled(builder.create(spec));
  return {op, builder.getResults(op)};
}

using ArgumentTuple =
    std::tuple<std::string, Builder::Type, std::optional<int64_t>,
               std::optional<int64_t>>;

static Builder::Op createKernel(Builder &builder, const std::string &name,
                                const std::string &arch,
                                const std::vector<ArgumentTuple> &tuples,
                                Builder::Location location,
                                const nb::dict &hostTypes) {
  std::vector<Builder::Argument> arguments;
  arguments.reserve(tuples.size());
  for (const auto &[argument, type, unitStrideMode, alignment] : tuples)
    arguments.push_back({argument, type, unitStrideMode, alignment,
                         nb::cast<std::optional<std::string>>(
                             hostTypes.get(argument.c_str(), nb::none()))});
  return compiled(builder.createKernel(name, arch, arguments, location));
}

void python::bindBuilder(nb::module_ module) {
  nb::class_<Builder::Type> type(module, "Type");
  nb::class_<Builder::Attribute> attribute(module, "Attribute");
  nb::class_<Builder::Location> location(module, "Location");
  nb::class_<Builder::Value> value(module, "Handle");
  nb::class_<Builder::Op> op(module, "Op");
  module.attr("DYNAMIC") = Builder::dynamic;

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def("type",
           [](Builder &self, const std::string &name) {
             return unwrap(self.getType(name));
           })
      .def("tile_type",
           [](Builder &self, const Shape &shape, Builder::Type element) {
             return self.getTileType(shape, element);
           })
      .def("view_type",
           [](Builder &self, const Shape &shape, Builder::Type element,
              const std::string &space, Builder::Location where) {
             return compiled(self.getViewType(shape, element, space, where));
           })
      .def("variable_type", &Builder::getVariableType)
      .def("integer", &Builder::getInteger)
      .def("real", &Builder::getFloat)
      .def("enum",
           [](Builder &self, const std::string &kind, const std::string &name) {
             return unwrap(self.getEnum(kind, name));
           })
      .def(
          "location",
          [](Builder &self, const nb::bytes &file, unsigned line,
             unsigned column, std::optional<Builder::Location> caller) {
            return self.getLocation({file.c_str(), file.size()}, line, column,
                                    caller);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("create_kernel", &createKernel, nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg("host_types") = nb::dict())
      .def("create", &create, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg())
      .def("set_attribute",
           [](Builder &self, Builder::Op owner, const std::string &name,
              Builder::Attribute given) {
             self.setAttribute(owner, name, given);
           })
      .def("region_arguments", &Builder::getRegionArguments)
      .def("insert_at_end", &Builder::insertAtEnd)
      .def("insert_before", &Builder::insertBefore)
      .def("speculate", &Builder::speculate)
      .def("finish", [](Builder &self) {
        std::string bytecode = compiled(self.finish()).getBytecode();
        return nb::bytes(bytecode.data(), bytecode.size());
      });
}
