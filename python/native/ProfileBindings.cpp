//===- ProfileBindings.cpp - truchet._native.profile ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"
#include "Threads.h"
#include "truchet/Compiler/Program.h"
#include "truchet/Compiler/Spills.h"
#include "truchet/Emulator/GpuRates.h"
#include "truchet/Profile/Measurement.h"
#include "truchet/Profile/Prediction.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using llvm::Error;
using llvm::Expected;
using profile::Measurement;
using profile::Profile;

using Folders = std::vector<std::string>;
using Stamped = std::pair<bundle::Bundle, bundle::StampPlan>;

static Stamped compileStamped(const nb::bytes &bytecode,
                              const std::string &arch,
                              const std::optional<Folders> &sitePackages) {
  auto work = [source = std::string(bytecode.c_str(), bytecode.size()), arch,
               assembles = sitePackages.has_value()](
                  const Toolkit &toolkit) -> Expected<Stamped> {
    Expected<Program> program = Program::parse({source, "<kernel>"}, "");
    if (!program)
      return program.takeError();
    bundle::StampPlan plan;
    Expected<bundle::Bundle> bundle = program->compile({arch}, &plan);
    if (!bundle)
      return bundle.takeError();
    if (assembles && toolkit.hasPtxas()) {
      Expected<Assembly> assembly =
          toolkit.assemble(bundle->ptx, arch, bundle->name + ".ptx");
      if (!assembly)
        return assembly.takeError();
      remarkOnSpills(*assembly, *bundle, bundle->remarks);
      bundle->cubin = std::move(assembly->cubin);
    }
    return Stamped(std::move(*bundle), std::move(plan));
  };
  return makeAside<Stamped>(sitePackages.value_or(Folders()), "CompileError",
                            work);
}

static void collect(Measurement &self) {
  Error error = [&] {
    WithoutGil released;
    return self.collect();
  }();
  if (error)
    raise("RuntimeError", llvm::toString(std::move(error)));
}

static nb::tuple describe(const emulator::ModelledGpu &gpu) {
  return nb::make_tuple(toText(gpu.name), toText(gpu.arch));
}

static nb::dict getRates(const std::string &name) {
  emulator::GpuRates rates = unwrap(emulator::getGpuRates(name));
  nb::dict fields;
  fields["flops"] = rates.flops;
  fields["throttling"] = rates.throttling;
  fields["in_bytes"] = rates.inBytes;
  fields["out_bytes"] = rates.outBytes;
  fields["remote_bytes"] = rates.remoteBytes;
  fields["l2_read_bytes"] = rates.l2ReadBytes;
  fields["l2_write_bytes"] = rates.l2WriteBytes;
  fields["dram_bytes"] = rates.dramBytes;
  fields["l2_latency"] = rates.l2Latency;
  fields["atomic_latency"] = rates.atomicLatency;
  fields["cluster_hand_over"] = rates.clusterHandOver;
  fields["global_hand_over"] = rates.globalHandOver;
  fields["launch"] = rates.launch;
  return fields;
}

static bool isFaster(const std::vector<double> &a,
                     const std::vector<double> &b) {
  return emulator::compareTrials(a, b) == emulator::Comparison::Faster;
}

void truchet::python::bindProfile(nb::module_ module) {
  nb::class_<Profile>(module, "Profile")
      .def("get_text",
           [](const Profile &self) { return toText(self.getText()); })
      .def("to_json", &Profile::toJSON)
      .def("to_trace", &Profile::toTrace)
      .def("to_svg", &Profile::toSvg);

  std::ignore = nb::class_<bundle::StampPlan>(module, "StampPlan");

  nb::class_<Measurement>(module, "Measurement")
      .def_prop_ro("address", &Measurement::getAddress)
      .def_prop_ro("is_complete", &Measurement::isComplete)
      .def("collect", collect)
      .def("get_profile", &Measurement::getProfile);

  module.def("compile_stamped", compileStamped, nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("find_gpu", [](const std::string &name) {
    return describe(unwrap(profile::findGpu(name)));
  });
  module.def("choose_gpu",
             [](const std::string &arch, const std::string &name) {
               return describe(unwrap(profile::chooseGpu(arch, name)));
             });
  module.def("get_rates", getRates);
  module.def("is_faster", isFaster);
}
