//===- CompilerBindings.cpp - truchet._native.compiler --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"
#include "Threads.h"
#include "truchet/Bundle/Format.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Compiler/Cache.h"
#include "truchet/Target/MmaAtoms.h"
#include "truchet/Target/Target.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using bundle::Bundle;
using llvm::Expected;
using llvm::StringRef;
using Folders = std::vector<std::string>;

static StringRef view(const nb::bytes &bytes) {
  return {bytes.c_str(), bytes.size()};
}

static nb::bytes toBytes(StringRef bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

static Expected<Program> parse(StringRef bytecode) {
  return Program::parse({bytecode, "<kernel>"}, "");
}

static Bundle compile(const nb::bytes &bytecode, const std::string &arch,
                      bool debug, const std::optional<Folders> &sitePackages) {
  auto work = [source = view(bytecode).str(), arch, debug,
               assembles = sitePackages.has_value()](
                  const Toolkit &toolkit) -> Expected<Bundle> {
    Expected<Program> program = parse(source);
    if (!program)
      return program.takeError();
    return compileCached(*program, {arch, debug},
                         assembles ? &toolkit : nullptr,
                         Cache::fromEnvironment());
  };
  return makeAside<Bundle>(sitePackages.value_or(Folders()), "CompileError",
                           work);
}

static int64_t countSharedBytes(const nb::bytes &bytecode,
                                const std::string &arch) {
  auto work = [source = view(bytecode).str(),
               arch](const Toolkit &) -> Expected<int64_t> {
    Expected<Program> program = parse(source);
    if (!program)
      return program.takeError();
    return program->countSharedBytes({arch});
  };
  return makeAside<int64_t>(Folders(), "CompileError", work);
}

static std::string getCubin(const Bundle &bundle, const Folders &sitePackages) {
  if (!bundle.cubin.empty())
    return bundle.cubin;
  auto work = [bundle](const Toolkit &toolkit) {
    return toolkit.assemble(bundle.ptx, bundle.arch, bundle.name + ".ptx");
  };
  return makeAside<Assembly>(sitePackages, "CompileError", work).cubin;
}

static nb::str disassemble(const Bundle &bundle, const Folders &sitePackages) {
  auto work = [cubin = getCubin(bundle, sitePackages)](const Toolkit &toolkit) {
    return toolkit.disassemble(cubin);
  };
  return toText(makeAside<std::string>(sitePackages, "RuntimeError", work));
}

static nb::list getParameters(const Bundle &bundle) {
  nb::list parameters;
  for (const bundle::Parameter &parameter : bundle.parameters)
    parameters.append(nb::make_tuple(toText(parameter.name),
                                     toText(getName(parameter.type)),
                                     parameter.written));
  return parameters;
}

static nb::list describeDataTypes() {
  nb::list rows;
  for (const DataTypeInfo &info : getDataTypes()) {
    nb::dict row;
    row["name"] = toText(info.name);
    row["bits"] = info.bits;
    row["is_float"] = !isInteger(info.type);
    row["is_unsigned"] = isUnsigned(info.type);
    row["mlir_name"] = toText(info.mlirName);
    row["numpy_name"] = toText(info.numpyName);
    row["saturates_at"] = getSaturationLimit(info.type);
    rows.append(row);
  }
  return rows;
}

static nb::list getWarnings(const Bundle &bundle) {
  nb::list warnings;
  for (const bundle::Remark &remark : bundle.remarks) {
    if (!remark.isWarning)
      continue;
    nb::list locations;
    locations.append(toText(remark.location));
    for (const std::string &caller : remark.callers)
      locations.append(toText(caller));
    warnings.append(
        nb::make_tuple(toText(remark.kind), toText(remark.message), locations));
  }
  return warnings;
}

static nb::list describeTargets() {
  nb::list rows;
  for (const Target &target : getTargets()) {
    StringRef mma = getInfo(getMmaFamilies(target).front()).name;
    rows.append(nb::make_tuple(toText(target.name), toText(mma),
                               target.sharedBytesPerCta, target.hasMulticast,
                               target.hasLaunchControl));
  }
  return rows;
}

void truchet::python::bindCompiler(nb::module_ module) {
  nb::class_<Bundle>(module, "Bundle")
      .def_static("deserialize",
                  [](const nb::bytes &bytes) {
                    return unwrap(bundle::deserialize(view(bytes)));
                  })
      .def("serialize",
           [](const Bundle &self) { return toBytes(serialize(self)); })
      .def_prop_ro("name", [](const Bundle &self) { return toText(self.name); })
      .def_prop_ro("arch", [](const Bundle &self) { return toText(self.arch); })
      .def_prop_ro("ptx", [](const Bundle &self) { return toText(self.ptx); })
      .def_prop_ro("parameters", getParameters)
      .def_prop_ro("warnings", getWarnings)
      .def("assemble",
           [](const Bundle &self, const Folders &sitePackages) {
             return toBytes(getCubin(self, sitePackages));
           })
      .def("disassemble", disassemble);

  module.def("count_shared_bytes", countSharedBytes);
  module.def("get_data_types", describeDataTypes);
  module.def("get_targets", describeTargets);
  module.def("compile", compile, nb::arg("bytecode"), nb::arg("arch"),
             nb::arg("debug"), nb::arg("site_packages").none());
}
