//===- RuntimeBindings.cpp - truchet._native.runtime ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arguments.h"
#include "Fingerprint.h"
#include "Threads.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Command/HostArgument.h"
#include "truchet/Command/Report.h"
#include "truchet/Emulator/Interrupt.h"
#include "truchet/Profile/Measurement.h"
#include "truchet/Profile/Prediction.h"
#include "truchet/Runtime/Failure.h"
#include "truchet/Runtime/Kernel.h"

#include "llvm/ADT/SmallString.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <unordered_map>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using namespace truchet::runtime;
using bundle::Bundle;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;

[[noreturn]] static void raiseFailure(Error error) {
  const char *type = "RuntimeError";
  std::string message;
  handleAllErrors(
      std::move(error),
      [&](const Failure &failure) {
        using enum Failure::Kind;
        Failure::Kind kind = failure.getKind();
        type = kind == Type                            ? "TypeError"
               : kind == Value || kind == Architecture ? "ValueError"
               : kind == Finding                       ? "CheckError"
               : kind == NotModelled                   ? "NotImplementedError"
                                                       : "RuntimeError";
        message = failure.message();
      },
      [&](const llvm::ErrorInfoBase &other) { message = other.message(); });
  raise(type, message);
}

namespace {

/// A device, with the kernels that have been loaded on it.
class LoadedDevice {
public:
  LoadedDevice(Expected<std::unique_ptr<Device>> opened, bool debug)
      : debug(debug) {
    if (Error error = std::move(opened).moveInto(device))
      raiseFailure(std::move(error));
  }

  /// Opened once and never closed: a CUDA graph may hold any of its kernels.
  static LoadedDevice &getGpu(int ordinal);
  /// The device for tensors that are on `ordinal`, and what keeps it alive.
  static LoadedDevice &get(int ordinal, nb::object &owner);

  void launch(const std::shared_ptr<const Bundle> &bundle,
              const Arguments &arguments);

  /// Gives this thread sole use of an emulator. Holds nothing for a GPU.
  std::unique_lock<Turn> takeTurn();

  std::unique_ptr<Device> device;
  /// Whether its code keeps prints and assertions.
  bool debug;
  std::vector<emulator::LaunchCounts> counts;
  /// Of all its launches, if it predicts their times.
  profile::Profile predictions;
  /// A tuple, once the driver has been asked.
  nb::object residentClusters;

private:
  Expected<const Kernel &> load(const std::shared_ptr<const Bundle> &bundle);
  void launchOnGpu(const std::shared_ptr<const Bundle> &bundle,
                   const Arguments &arguments);

  /// Guards a GPU's `kernels`, as `turn` does an emulator's.
  std::mutex mutex;
  std::unique_ptr<Turn> turn = std::make_unique<Turn>();
  std::map<const Bundle *, std::unique_ptr<Kernel>> kernels;
};

/// A bundle that a device loads once, however many launchers have it.
struct SharedBundle {
  /// A copy, since a GPU keeps its kernels after the interpreter has gone.
  explicit SharedBundle(const Bundle &bundle)
      : copy(std::make_shared<Bundle>(bundle)) {}

  std::shared_ptr<const Bundle> copy;
};

/// A kernel with its compile-time parameters set. It picks a compilation by the
/// run-time arguments, and launches it.
class Launcher {
public:
  /// A name, the type of a scalar, and the modes whose extents are static.
  using Declaration =
      std::tuple<std::string, std::optional<std::string>, std::vector<int>>;

  Launcher(const std::vector<Declaration> &declarations, nb::object compile);

  void call(const nb::tuple &objects);
  /// Compiles what `call` would, and launches nothing.
  void prepare(const nb::tuple &objects);
  /// The device's ordinal, and the specs that `compile` would get.
  nb::tuple specify(const nb::tuple &objects) const;

  /// Calls back `(specs, device) -> Bundle | SharedBundle`.
  nb::object compile;

private:
  struct Parameter {
    std::string name;
    std::optional<DataType> scalarType;
    std::vector<int> staticModes;

    bool isStatic(int mode, int rank) const {
      return llvm::is_contained(staticModes, mode) ||
             llvm::is_contained(staticModes, mode - rank);
    }
  };

  void read(const nb::tuple &objects, Arguments &arguments) const;
  nb::list getSpecs(const nb::tuple &objects, const Arguments &arguments) const;
  void makeKey(const nb::tuple &objects, const Arguments &arguments,
               llvm::SmallVectorImpl<char> &key) const;
  const std::shared_ptr<const Bundle> &findOrCompile(const nb::tuple &objects,
                                                     const Arguments &arguments,
                                                     LoadedDevice &target);

  /// Lets a key be looked up without being copied.
  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void; // NOLINT(readability-identifier-naming)
  };

  std::vector<Parameter> parameters;
  std::unordered_map<std::string, std::shared_ptr<const Bundle>, KeyHash,
                     std::equal_to<>>
      bundles;
};

} // namespace

LoadedDevice &LoadedDevice::getGpu(int ordinal) {
  static auto &gpus = *new std::map<int, LoadedDevice>;
  if (auto found = gpus.find(ordinal); found != gpus.end())
    return found->second;
  const char *debug = std::getenv("TRUCHET_DEBUG");
  return gpus
      .try_emplace(ordinal, Device::openGpu(ordinal),
                   debug && StringRef(debug) == "1")
      .first->second;
}

LoadedDevice &LoadedDevice::get(int ordinal, nb::object &owner) {
  if (ordinal != Arguments::onHost)
    return getGpu(ordinal);
  static nb::handle getEmulator;
  if (!getEmulator)
    getEmulator =
        nb::getattr(nb::module_::import_("truchet._devices"), "get_emulator")
            .release();
  owner = stayingAtExit([] { return getEmulator(); });
  return nb::cast<LoadedDevice &>(owner);
}

std::unique_lock<Turn> LoadedDevice::takeTurn() {
  if (!device->getEmulator())
    return {};
  if (turn->isLost()) {
    // The emulator is in mid-launch, so it can be neither used nor destroyed.
    std::unique_ptr<Device> fresh =
        unwrap(Device::createEmulated(device->getEmulator()->getOptions()));
    for (auto &[bundle, kernel] : std::exchange(kernels, {}))
      std::ignore = kernel.release();
    std::ignore = std::exchange(device, std::move(fresh)).release();
    std::ignore = std::exchange(turn, std::make_unique<Turn>()).release();
  }
  return std::unique_lock(*turn);
}

Expected<const Kernel &>
LoadedDevice::load(const std::shared_ptr<const Bundle> &bundle) {
  if (auto found = kernels.find(bundle.get()); found != kernels.end())
    return *found->second;
  Expected<std::unique_ptr<Kernel>> kernel = Kernel::load(bundle, *device);
  if (!kernel)
    return kernel.takeError();
  return *(kernels[bundle.get()] = std::move(*kernel));
}

void LoadedDevice::launchOnGpu(const std::shared_ptr<const Bundle> &bundle,
                               const Arguments &arguments) {
  // The caller's allocator keeps a freed block for later work on this stream.
  nb::object block;
  std::exception_ptr exception;
  auto allocate = [&](size_t bytes) -> Expected<CUdeviceptr> {
    CUdeviceptr address = 0;
    withGil([&] {
      try {
        static nb::handle allocateLike;
        if (!allocateLike)
          allocateLike = getFromArrays("allocate");
        block = stayingAtExit(
            [&] { return allocateLike(bytes, arguments.getFirstTensor()); });
        address = nb::cast<uintptr_t>(block[0]);
      } catch (const std::exception &) {
        // It may not unwind through the runtime, which has no exceptions.
        exception = std::current_exception();
      }
    });
    if (exception)
      return fail(Failure::Kind::Driver, "cannot allocate a workspace");
    return address;
  };
  Error error = [&]() -> Error {
    WithoutGil released;
    std::unique_lock lock(mutex);
    Expected<const Kernel &> kernel = load(bundle);
    lock.unlock();
    if (!kernel)
      return kernel.takeError();
    CUstream stream = arguments.getStream();
    auto launch = [&] {
      if (const Argument *workspace = arguments.getWorkspace())
        return kernel->launch(arguments.get(), stream, *workspace);
      return kernel->launch(arguments.get(), stream, allocate);
    };
    if (arguments.getForeignTensors().empty())
      return launch();
    Device::Scope scope(*device);
    return launchInOrder(*device, stream, arguments.getForeignTensors(),
                         launch);
  }();
  if (exception) {
    consumeError(std::move(error));
    std::rethrow_exception(exception);
  }
  if (error)
    raiseFailure(std::move(error));
}

void LoadedDevice::launch(const std::shared_ptr<const Bundle> &bundle,
                          const Arguments &arguments) {
  if (!device->getEmulator())
    return launchOnGpu(bundle, arguments);
  std::unique_lock<Turn> held = takeTurn();
  // A signal handler is calling, while the launch that it paused has the
  // device.
  if (turn->isNested())
    return LoadedDevice(
               Device::createEmulated(device->getEmulator()->getOptions()),
               debug)
        .launch(bundle, arguments);
  emulator::Results results;
  std::vector<emulator::LaunchProfile> profiles;
  Error error = Error::success();
  std::exception_ptr interrupt = runInterruptibly([&](ShouldStop shouldStop) {
    llvm::ErrorAsOutParameter out(&error);
    emulator::InterruptScope interruptible(shouldStop);
    Device::Scope scope(*device);
    Expected<const Kernel &> kernel = load(bundle);
    error = kernel ? kernel->launchOnHostMemory(arguments.get(),
                                                arguments.getWorkspace())
                   : kernel.takeError();
    results = device->takeResults();
    profiles = device->getEmulator()->takeProfiles();
  });
  std::ranges::move(profiles, std::back_inserter(predictions.launches));
  held.unlock();
  if (interrupt) {
    consumeError(std::move(error));
    std::rethrow_exception(interrupt);
  }
  if (error)
    raiseFailure(std::move(error));
  llvm::append_range(counts, results.counts);
  for (const emulator::Finding &warning : results.findings) {
    std::string text;
    llvm::raw_string_ostream os(text);
    warning.print(os);
    nb::module_::import_("warnings")
        .attr("warn")(toText(StringRef(text).rtrim()),
                      nb::handle(PyExc_RuntimeWarning), /*stacklevel=*/2);
  }
}

Launcher::Launcher(const std::vector<Declaration> &declarations,
                   nb::object compile)
    : compile(std::move(compile)) {
  for (const auto &[name, type, staticModes] : declarations)
    parameters.push_back({name, parseDataType(type.value_or("")), staticModes});
}

void Launcher::read(const nb::tuple &objects, Arguments &arguments) const {
  if (objects.size() != parameters.size())
    raise("TypeError", "the kernel takes " + std::to_string(parameters.size()) +
                           " arguments, but got " +
                           std::to_string(objects.size()));
  for (auto [index, parameter] : llvm::enumerate(parameters))
    if (nb::handle object = objects[index]; !object.is_none())
      stayingAtExit(
          [&] { arguments.add(object, parameter.name, parameter.scalarType); });
}

/// Holds exactly what `getSpecs` does.
void Launcher::makeKey(const nb::tuple &objects, const Arguments &arguments,
                       llvm::SmallVectorImpl<char> &key) const {
  const Argument *next = arguments.get().begin();
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    if (objects[index].is_none()) {
      key.push_back('n');
      continue;
    }
    const Argument &argument = *next++;
    key.append({argument.isTensor ? 't' : 's', char(argument.type)});
    if (!argument.isTensor)
      continue;
    int rank = argument.shape.size();
    key.append({char(rank), char(argument.getUnitStrideMode().value_or(rank)),
                char(argument.getAlignment())});
    for (int mode = 0; mode < rank && !parameter.staticModes.empty(); ++mode) {
      const char *extent =
          reinterpret_cast<const char *>(&argument.shape[mode]);
      if (parameter.isStatic(mode, rank))
        key.append(extent, extent + sizeof(int64_t));
    }
  }
}

nb::list Launcher::getSpecs(const nb::tuple &objects,
                            const Arguments &arguments) const {
  nb::module_ signature = nb::module_::import_("truchet._signature");
  nb::list specs;
  const Argument *next = arguments.get().begin();
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    if (objects[index].is_none()) {
      specs.append(nb::none());
      continue;
    }
    const Argument &argument = *next++;
    nb::str type = toText(getName(argument.type));
    if (!argument.isTensor) {
      specs.append(signature.attr("ScalarSpec")(type));
      continue;
    }
    nb::list shape;
    for (auto [mode, extent] : llvm::enumerate(argument.shape))
      shape.append(parameter.isStatic(mode, argument.shape.size())
                       ? nb::cast(extent)
                       : nb::none());
    specs.append(signature.attr("TensorSpec")(type, nb::tuple(shape),
                                              argument.getUnitStrideMode(),
                                              argument.getAlignment()));
  }
  return specs;
}

nb::tuple Launcher::specify(const nb::tuple &objects) const {
  Arguments arguments;
  arguments.loadExamples = false;
  read(objects, arguments);
  return nb::make_tuple(arguments.getDevice(), getSpecs(objects, arguments));
}

void Launcher::call(const nb::tuple &objects) {
  Arguments arguments;
  read(objects, arguments);
  arguments.addWorkspace();
  nb::object owner;
  LoadedDevice &target = LoadedDevice::get(arguments.getDevice(), owner);
  target.launch(findOrCompile(objects, arguments, target), arguments);
}

void Launcher::prepare(const nb::tuple &objects) {
  Arguments arguments;
  read(objects, arguments);
  nb::object owner;
  findOrCompile(objects, arguments,
                LoadedDevice::get(arguments.getDevice(), owner));
}

const std::shared_ptr<const Bundle> &
Launcher::findOrCompile(const nb::tuple &objects, const Arguments &arguments,
                        LoadedDevice &target) {
  llvm::SmallString<256> key(target.device->getArch());
  key.append(target.debug ? "+" : "-");
  key.append(target.device->getEmulator() ? "e" : "g");
  makeKey(objects, arguments, key);
  auto found = bundles.find(std::string_view(key.data(), key.size()));
  if (found == bundles.end()) {
    nb::list specs = getSpecs(objects, arguments);
    nb::object device = nb::cast(&target, nb::rv_policy::reference);
    nb::object bundle = stayingAtExit([&] { return compile(specs, device); });
    SharedBundle shared = nb::isinstance<SharedBundle>(bundle)
                              ? nb::cast<SharedBundle &>(bundle)
                              : SharedBundle(nb::cast<Bundle &>(bundle));
    found = bundles.emplace(std::string(key), shared.copy).first;
  }
  return found->second;
}

/// These let the collector free a kernel, which its launchers' callbacks refer
/// to.
static int traverseLauncher(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self))
    Py_VISIT(nb::inst_ptr<Launcher>(self)->compile.ptr());
  return 0;
}

static int clearLauncher(PyObject *self) {
  if (nb::inst_ready(self))
    nb::inst_ptr<Launcher>(self)->compile = nb::none();
  return 0;
}

static PyType_Slot launcherSlots[] = {
    {Py_tp_traverse, reinterpret_cast<void *>(traverseLauncher)},
    {Py_tp_clear, reinterpret_cast<void *>(clearLauncher)},
    {0, nullptr}};

/// A key that tells apart values which are equal but compile differently: 1,
/// 1.0 and True, or 0.0 and -0.0.
static nb::object freeze(nb::handle value) {
  if (PyLong_CheckExact(value.ptr()) || PyUnicode_CheckExact(value.ptr()) ||
      value.is_none())
    return nb::borrow(value);
  if (PyFloat_Check(value.ptr()))
    return nb::make_tuple(
        value.type(), llvm::bit_cast<int64_t>(PyFloat_AsDouble(value.ptr())));
  if (!PyTuple_Check(value.ptr()))
    return nb::make_tuple(value.type(), value);
  nb::list items;
  items.append(value.type());
  for (nb::handle item : value)
    items.append(freeze(item));
  return nb::tuple(items);
}

static nb::tuple freezeKeywords(const nb::dict &keywords) {
  auto key = nb::steal<nb::tuple>(PyTuple_New(2 * keywords.size()));
  Py_ssize_t index = 0;
  for (auto [name, value] : keywords) {
    nb::object frozen = freeze(value);
    PyTuple_SetItem(key.ptr(), index++, name.inc_ref().ptr());
    PyTuple_SetItem(key.ptr(), index++, frozen.release().ptr());
  }
  return key;
}

static void createEmulator(LoadedDevice *self, const std::string &arch,
                           unsigned sms, bool check, bool strict, bool count,
                           uint64_t seed, unsigned resident,
                           const std::optional<std::string> &orderName) {
  std::optional<emulator::Order> order =
      emulator::parseOrder(orderName.value_or(""));
  if (orderName && !order)
    raise("ValueError",
          "order is '" + *orderName +
              "', but must be 'forward', 'reverse' or 'shuffled'");
  auto print = [](StringRef text) {
    withGil([&] {
      nb::str decoded = toText(text);
      stayingAtExit([&] { PySys_FormatStdout("%U", decoded.ptr()); });
    });
  };
  // Counts are of the code that a GPU would run.
  new (self) LoadedDevice(Device::createEmulated({.arch = arch,
                                                  .sms = sms,
                                                  .check = check,
                                                  .strict = strict,
                                                  .count = count,
                                                  .seed = seed,
                                                  .residentCtas = resident,
                                                  .order = order,
                                                  .print = print}),
                          /*debug=*/!count);
}

static std::unique_ptr<LoadedDevice>
createPredictor(const std::string &name, std::vector<std::string> sitePackages,
                bool showsProgress, std::vector<std::string> twins) {
  const emulator::ModelledGpu &gpu = unwrap(profile::findGpu(name));
  emulator::Options options = profile::getPredictionOptions(
      gpu, Toolkit(std::move(sitePackages)), showsProgress);
  options.profile->twins = std::move(twins);
  auto predictor = std::make_unique<LoadedDevice>(
      Device::createEmulated(std::move(options)), /*debug=*/false);
  predictor->predictions.gpu = gpu.name;
  return predictor;
}

static profile::Profile getTwinProfile(const LoadedDevice &self, size_t index,
                                       std::string name) {
  profile::Profile twin;
  twin.gpu = std::move(name);
  // A launch that could not be recorded has one refusal for all.
  for (const emulator::LaunchProfile &launch : self.predictions.launches)
    twin.launches.push_back(launch.onTwins.empty() ? launch
                                                   : launch.onTwins.at(index));
  return twin;
}

static std::unique_ptr<profile::Measurement>
measure(LoadedDevice &self, const bundle::StampPlan &plan) {
  std::unique_lock<Turn> held = self.takeTurn();
  return unwrap(profile::Measurement::create(*self.device, plan),
                "RuntimeError");
}

static nb::tuple describe(nb::handle object, const std::string &name) {
  Arguments arguments;
  arguments.loadExamples = false;
  arguments.add(object, name, std::nullopt);
  const Argument &tensor = arguments.get().front();
  if (!tensor.isTensor)
    raise("TypeError",
          "argument '" + name + "' is a number, but must be a tensor");
  auto toTuple = [](llvm::ArrayRef<int64_t> values) {
    auto tuple = nb::steal<nb::tuple>(PyTuple_New(values.size()));
    for (auto [index, value] : llvm::enumerate(values))
      PyTuple_SetItem(tuple.ptr(), index, nb::int_(value).release().ptr());
    return tuple;
  };
  return nb::make_tuple(toText(getName(tensor.type)), toTuple(tensor.shape),
                        toTuple(tensor.strides), tensor.getUnitStrideMode(),
                        tensor.getAlignment(), arguments.getDevice(),
                        tensor.suitsTma());
}

static uintptr_t getAddress(nb::handle object) {
  Arguments arguments;
  arguments.add(object, "workspace", std::nullopt);
  return arguments.get().front().bits;
}

static uintptr_t getStream(nb::handle object) {
  Arguments arguments;
  arguments.add(object, "tensor", std::nullopt);
  return reinterpret_cast<uintptr_t>(arguments.getStream());
}

static nb::str report(LoadedDevice &self, const Bundle &bundle,
                      const std::vector<std::string> &sitePackages) {
  command::Report report{bundle, std::nullopt, std::exchange(self.counts, {})};
  auto assemble = [bundle](const Toolkit &toolkit) {
    return toolkit.assemble(bundle.ptx, bundle.arch, bundle.name + ".ptx");
  };
  if (Toolkit(sitePackages).hasPtxas())
    report.assembly =
        makeAside<Assembly>(sitePackages, "CompileError", assemble);
  return toText(report.toJSON());
}

static nb::object countResidentClusters(LoadedDevice &self) {
  if (self.residentClusters.is_valid())
    return self.residentClusters;
  std::unique_lock<Turn> held = self.takeTurn();
  Expected<std::vector<unsigned>> counts = [&] {
    // An emulator answers at once, and the GIL keeps a fork out of its way.
    std::optional<WithoutGil> released;
    if (!held)
      released.emplace();
    Device::Scope scope(*self.device);
    return self.device->countResidentClustersBySize();
  }();
  if (!counts)
    raiseFailure(counts.takeError());
  return self.residentClusters = nb::tuple(nb::cast(*counts));
}

template <typename... Parameters>
static CUresult callWithWords(CUresult (*function)(Parameters...),
                              llvm::ArrayRef<uint64_t> words) {
  if (words.size() != sizeof...(Parameters))
    raise("TypeError", "the call takes " +
                           std::to_string(sizeof...(Parameters)) +
                           " arguments");
  // A cast in C's manner suits integers, enumerations and pointers alike.
  return [&]<size_t... Indices>(std::index_sequence<Indices...>) {
    return function((Parameters)words[Indices]...);
  }(std::index_sequence_for<Parameters...>());
}

static void callDriver(LoadedDevice &self, const std::string &name,
                       const std::vector<uint64_t> &words) {
  std::unique_lock<Turn> held = self.takeTurn();
  Device &device = *self.device;
  Device::Scope scope(device);
  std::optional<CUresult> result;
#define TRUCHET_TRY_CALL(call)                                                 \
  if (name == #call)                                                           \
    result = callWithWords(device.getDriver().call, words);
  TRUCHET_CUDA_CALLS(TRUCHET_TRY_CALL)
#undef TRUCHET_TRY_CALL
  if (!result)
    raise("ValueError", "the table of driver calls has no '" + name + "'");
  Error error = device.check(*result, name);
  if (device.getEmulator())
    device.takeResults();
  if (error)
    raiseFailure(std::move(error));
}

void truchet::python::bindRuntime(nb::module_ module) {
  using command::HostArgument;
  nb::class_<HostArgument>(module, "Example")
      .def_static("parse",
                  [](const std::string &name,
                     const nb::bytes &spec) -> std::optional<HostArgument> {
                    HostArgument example = unwrap(
                        HostArgument::parse(name, {spec.c_str(), spec.size()}));
                    if (example.kind == HostArgument::Kind::None)
                      return std::nullopt;
                    return example;
                  })
      .def_rw("may_repeat", &HostArgument::mayRepeat);

  nb::class_<LoadedDevice>(module, "Device")
      .def("__init__", createEmulator, nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg("resident") = 0,
           nb::arg("order") = nb::none())
      .def_static("create_predictor", createPredictor)
      .def_static("get_gpu", LoadedDevice::getGpu, nb::rv_policy::reference)
      .def_prop_ro(
          "name",
          [](LoadedDevice &self) { return toText(self.device->getName()); })
      .def_prop_ro(
          "arch",
          [](LoadedDevice &self) { return toText(self.device->getArch()); })
      .def_prop_ro("sm_count",
                   [](LoadedDevice &self) { return self.device->getSmCount(); })
      .def_prop_ro("is_emulated",
                   [](LoadedDevice &self) {
                     return self.device->getEmulator() != nullptr;
                   })
      .def_ro("debug", &LoadedDevice::debug)
      .def("count_resident_clusters", countResidentClusters)
      .def("report", report)
      .def("get_profile", [](LoadedDevice &self) { return self.predictions; })
      .def("get_twin_profile", getTwinProfile)
      .def("measure", measure, nb::keep_alive<0, 1>())
      .def("call_driver", callDriver);

  nb::class_<Transposed>(module, "Transposed")
      .def(nb::init<nb::object>())
      .def_ro("matrix", &Transposed::matrix);
  nb::class_<Strided>(module, "Strided")
      .def(nb::init<nb::object, std::vector<int64_t>, std::vector<int64_t>>())
      .def_ro("tensor", &Strided::tensor)
      .def_ro("shape", &Strided::shape)
      .def_ro("strides", &Strided::strides);

  nb::class_<SharedBundle>(module, "SharedBundle")
      .def(nb::init<const Bundle &>());

  nb::class_<Launcher>(module, "Launcher", nb::type_slots(launcherSlots))
      .def(nb::init<const std::vector<Launcher::Declaration> &, nb::object>())
      .def("launch", &Launcher::call)
      .def("prepare", &Launcher::prepare)
      .def("specify", &Launcher::specify);

  module.def("describe", describe, nb::arg("tensor").none(), nb::arg("name"));
  module.def("get_address", getAddress);
  module.def("get_stream", getStream);
  module.def("take_fingerprint", takeFingerprint);
  module.def("freeze", freezeKeywords);
  module.def("choose_target", [](const std::vector<std::string> &targets,
                                 const std::string &wanted) {
    return chooseTarget(targets, wanted);
  });
}
