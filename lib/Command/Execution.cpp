//===- Execution.cpp - Runs an input on a device --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Execution.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Profile/Measurement.h"
#include "truchet/Runtime/Kernel.h"
#include "truchet/Runtime/TensorMap.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using namespace truchet::runtime;
using emulator::EntryInfo;

namespace {

/// Copies of the tensor arguments in device memory.
class Staging {
public:
  /// With `isInPlace`, the device works on the host's memory instead.
  explicit Staging(Device &device, bool isInPlace = false)
      : device(device), memory(device), isInPlace(isInPlace) {}
  Staging(const Staging &) = delete;
  ~Staging() {
    if (isInPlace)
      for (HostArgument *argument : make_first_range(copies))
        device.getDriver().cuMemHostUnregister(
            argument->tensor.data->getBufferStart());
  }

  Expected<CUdeviceptr> upload(HostArgument &argument) {
    if (Error error = argument.load())
      return usageError(toString(std::move(error)));
    size_t bytes = argument.tensor.getBytes();
    if (isInPlace && bytes)
      return map(argument);
    Expected<CUdeviceptr> address = memory.allocate(bytes);
    if (!address || !bytes)
      return address;
    copies.emplace_back(&argument, *address);
    if (Error error = device.check(
            device.getDriver().cuMemcpyHtoD(
                *address, argument.tensor.data->getBufferStart(), bytes),
            "copying '" + argument.name + "' to the device"))
      return error;
    return address;
  }

  Error download() {
    const cuda::Driver &driver = device.getDriver();
    if (Error error = device.check(driver.cuCtxSynchronize(), "the kernel"))
      return exitWith(ExitStatus::Failure,
                      "truchet: error: " + toString(std::move(error)) +
                          "; `truchet check` may say why");
    if (isInPlace)
      return Error::success();
    for (auto [argument, address] : copies)
      if (Error error = device.check(
              driver.cuMemcpyDtoH(argument->tensor.data->getBufferStart(),
                                  address, argument->tensor.getBytes()),
              "copying '" + argument->name + "' from the device"))
        return error;
    return Error::success();
  }

  emulator::Labels getLabels() const {
    emulator::Labels labels;
    for (auto [argument, address] : copies)
      labels.tensors.push_back(
          {argument->name, address, argument->tensor.getBytes()});
    return labels;
  }

private:
  Expected<CUdeviceptr> map(HostArgument &argument) {
    const cuda::Driver &driver = device.getDriver();
    void *host = argument.tensor.data->getBufferStart();
    CUdeviceptr address = 0;
    CUresult result = driver.cuMemHostRegister(host, argument.tensor.getBytes(),
                                               CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS)
      result = driver.cuMemHostGetDevicePointer(&address, host, 0);
    if (Error error = device.check(result, "mapping '" + argument.name + "'"))
      return error;
    copies.emplace_back(&argument, address);
    return address;
  }

  Device &device;
  Allocations memory;
  bool isInPlace;
  SmallVector<std::pair<HostArgument *, CUdeviceptr>> copies;
};

} // namespace

template <typename Range>
static std::string listNames(const Range &items) {
  return join(map_range(items, [](auto &item) { return StringRef(item.name); }),
              ", ");
}

//===----------------------------------------------------------------------===//
// Bundles
//===----------------------------------------------------------------------===//

static Expected<Argument> bind(HostArgument &given,
                               const bundle::Parameter &parameter,
                               Staging &staging) {
  if (Error error = given.load())
    return usageError(toString(std::move(error)));
  // The command owns the memory, so it can store it in the order required.
  if (given.kind == HostArgument::Kind::Tensor && parameter.shape.size() > 1 &&
      parameter.unitStrideMode ==
          (given.tensor.isColumnMajor ? parameter.shape.size() - 1 : 0))
    if (Error error = given.tensor.reorder())
      return error;
  Expected<Argument> argument = given.get(parameter.type);
  if (!argument)
    return usageError(toString(argument.takeError()));
  if (argument->isTensor)
    if (Error error = staging.upload(given).moveInto(argument->bits))
      return error;
  return argument;
}

/// Stages what the command line gives for `parameters`.
static Expected<SmallVector<Argument>>
bindAll(Input &input, ArrayRef<bundle::Parameter> parameters, Staging &staging,
        const opt::ArgList &options) {
  const bundle::Bundle &bundle = input.bundle;
  if (const opt::Arg *option =
          options.getLastArg(OPT_grid, OPT_block, OPT_cluster, OPT_smem))
    return usageError(option->getSpelling() + " applies only to bare PTX; '" +
                      bundle.name + "' describes its own launch");
  for (const HostArgument &given : input.arguments)
    if (none_of(parameters,
                [&](auto &parameter) { return parameter.name == given.name; }))
      return usageError("'" + bundle.name + "' has no parameter '" +
                        given.name + "'; it has " + listNames(parameters));

  SmallVector<Argument> arguments;
  for (const bundle::Parameter &parameter : parameters) {
    HostArgument *given = input.findArgument(parameter.name);
    if (!given) {
      auto shape = map_range(parameter.shape,
                             [](auto extent) { return extent.value_or(256); });
      return usageError(formatv(
          "'{0}' needs a value for '{1}', as in --arg {1}={2}{3}", bundle.name,
          parameter.name, getName(parameter.type),
          parameter.isTensor ? formatv("[{0:$[,]}]", shape).str() : ":1"));
    }
    if (Error error =
            bind(*given, parameter, staging).moveInto(arguments.emplace_back()))
      return error;
  }
  return arguments;
}

static Error executeBundle(Input &input, Device &device, Staging &staging,
                           const opt::ArgList &options) {
  auto arguments = bindAll(input, input.bundle.parameters, staging, options);
  if (!arguments)
    return arguments.takeError();
  auto kernel =
      Kernel::load(std::make_shared<bundle::Bundle>(input.bundle), device);
  if (!kernel)
    return kernel.takeError();
  if (Error error = (*kernel)->launch(*arguments, nullptr))
    return error;
  return staging.download();
}

Expected<profile::Profile>
command::executeStamped(Input &input, bundle::StampPlan plan, Device &device,
                        const opt::ArgList &options) {
  Device::Scope scope(device);
  Staging staging(device);
  // The last parameter is the address of the stamps.
  auto arguments = bindAll(input, ArrayRef(input.bundle.parameters).drop_back(),
                           staging, options);
  if (!arguments)
    return arguments.takeError();
  auto kernel =
      Kernel::load(std::make_shared<bundle::Bundle>(input.bundle), device);
  if (!kernel)
    return kernel.takeError();
  std::unique_ptr<profile::Measurement> measurement;
  if (Error error = profile::Measurement::create(device, std::move(plan))
                        .moveInto(measurement))
    return error;
  arguments->push_back(
      {.type = DataType::I64, .bits = measurement->getAddress()});
  while (!measurement->isComplete()) {
    if (Error error = (*kernel)->launch(*arguments, nullptr))
      return error;
    if (Error error = measurement->collect())
      return error;
  }
  return measurement->getProfile();
}

//===----------------------------------------------------------------------===//
// Bare PTX
//===----------------------------------------------------------------------===//

static Error parseDim3(const opt::ArgList &options, OptionId id,
                       Dim3 &extents) {
  const opt::Arg *option = options.getLastArg(id);
  if (!option)
    return Error::success();
  SmallVector<StringRef, 3> words;
  StringRef text = option->getValue();
  text.split(words, text.contains('x') ? 'x' : ',');
  extents = {1, 1, 1};
  bool isValid = words.size() <= extents.size();
  for (auto [word, extent] : zip(words, extents))
    isValid &= to_integer(word, extent, 10) && extent;
  if (isValid)
    return Error::success();
  return usageError(option->getSpelling() +
                    " needs one to three positive numbers, as in 4,2, not '" +
                    text + "'");
}

static Expected<LaunchShape> getLaunchShape(const EntryInfo &entry,
                                            const opt::ArgList &options) {
  if (!options.hasArg(OPT_block) && !entry.requiredBlock && !entry.maxBlock)
    return usageError("'" + entry.name + "' does not say how many threads it " +
                      "has; give them with --block");
  LaunchShape shape;
  shape.block =
      entry.requiredBlock.value_or(entry.maxBlock.value_or(shape.block));
  shape.cluster = entry.requiredCluster.value_or(shape.cluster);
  if (Error error = parseDim3(options, OPT_block, shape.block))
    return error;
  if (Error error = parseDim3(options, OPT_cluster, shape.cluster))
    return error;
  shape.grid = shape.cluster;
  if (Error error = parseDim3(options, OPT_grid, shape.grid))
    return error;
  if (Error error = getNumber(options, OPT_smem, 0, 0, INT32_MAX)
                        .moveInto(shape.sharedBytes))
    return error;
  return shape;
}

static Error encodeMap(const HostArgument &given, CUdeviceptr address,
                       Device &device, CUtensorMap &map) {
  const HostTensor &tensor = given.tensor;
  unsigned rank = tensor.shape.size();
  if (rank != given.tensorMap->box.size() || rank > TensorMapShape::maxRank ||
      !tensor.getCount())
    return usageError(toString(given.refuse(
        "a tensor map needs a tensor of 1 to 5 modes that is not empty, and a "
        "box of the same rank")));
  TensorMapShape shape{.type = tensor.type.storage,
                       .rank = rank,
                       .swizzleBytes = given.tensorMap->swizzleBytes};
  SmallVector<int64_t, 4> strides = tensor.getStrides();
  for (unsigned dimension = 0; dimension < rank; ++dimension) {
    unsigned mode = tensor.isColumnMajor ? dimension : rank - 1 - dimension;
    shape.extents[dimension] = tensor.shape[mode];
    shape.strides[dimension] = strides[mode];
    shape.box[dimension] = given.tensorMap->box[mode];
  }
  return encodeTensorMap(device, shape, address, given.name, map);
}

/// The type in which a parameter takes a scalar that was given without one.
static ElementType inferScalarType(const HostArgument &given,
                                   const EntryInfo::Parameter &parameter) {
  std::string width = utostr(8 * parameter.size);
  auto fits = [&](StringRef prefix) {
    std::optional<ElementType> type = ElementType::parse(prefix.str() + width);
    return type && expectedToOptional(given.encodeScalar(*type)) ? type
                                                                 : std::nullopt;
  };
  if (!StringRef(parameter.type).starts_with("f"))
    for (StringRef prefix : {"i", "u"})
      if (std::optional<ElementType> type = fits(prefix))
        return *type;
  bool mayBeReal = parameter.type[0] == 'f' || parameter.type[0] == 'b';
  return ElementType::parse((mayBeReal ? "f" : "i") + width)
      .value_or(ElementType());
}

/// Puts the bytes of one `.param` at the start of `slot`.
static Error bind(HostArgument &given, const EntryInfo::Parameter &parameter,
                  Device &device, Staging &staging, CUtensorMap &slot) {
  bool isScalar = given.kind == HostArgument::Kind::Scalar;
  ElementType type = given.scalarType ? *given.scalarType
                     : isScalar       ? inferScalarType(given, parameter)
                                      : ElementType();
  size_t size = given.tensorMap ? sizeof slot
                : isScalar      ? type.getScalarBytes()
                                : sizeof(CUdeviceptr);
  if (size != parameter.size)
    return usageError(formatv(
        "argument '{0}' is {1} of {2} bytes, but the parameter '{3}' in its "
        "place has {4}",
        given.name,
        given.tensorMap ? "a tensor map"
        : isScalar      ? "a scalar"
                        : "an address",
        size, parameter.name, parameter.size));

  uint64_t bits = 0;
  if (isScalar) {
    if (Error error = given.encodeScalar(type).moveInto(bits))
      return usageError(toString(std::move(error)));
  } else if (given.kind == HostArgument::Kind::Tensor) {
    if (Error error = staging.upload(given).moveInto(bits))
      return error;
  }
  if (given.tensorMap)
    return encodeMap(given, bits, device, slot);
  slot.opaque[0] = bits;
  return Error::success();
}

static Error executePtx(Input &input, Device &device, Staging &staging,
                        const opt::ArgList &options) {
  bundle::Bundle &code = input.bundle;
  ArrayRef<EntryInfo> entries = input.module->entries;
  if (entries.empty())
    return usageError("'" + code.name + "' has no entry");
  if (entries.size() > 1)
    return usageError("'" + code.name + "' has several entries (" +
                      listNames(entries) + "); name one as in " + code.name +
                      ":" + entries.front().name);
  const EntryInfo &entry = entries.front();
  if (input.arguments.size() != entry.parameters.size())
    return usageError(formatv(
        "'{0}' has {1} parameters ({2}), but got {3}; give one --arg for each, "
        "in order",
        entry.name, entry.parameters.size(), listNames(entry.parameters),
        input.arguments.size()));
  Expected<LaunchShape> shape = getLaunchShape(entry, options);
  if (!shape)
    return shape.takeError();
  code.steps = {bundle::LaunchStep{.entry = entry.name,
                                   .threads = shape->block[0] *
                                              shape->block[1] * shape->block[2],
                                   .sharedBytes = shape->sharedBytes}};

  std::vector<CUtensorMap> slots(entry.parameters.size());
  SmallVector<void *> pointers;
  for (auto [given, parameter, slot] :
       zip(input.arguments, entry.parameters, slots)) {
    if (Error error = bind(given, parameter, device, staging, slot))
      return error;
    pointers.push_back(&slot);
  }

  Expected<CUmodule> module =
      device.loadModule(code.name, code.arch, code.ptx, code.cubin);
  Expected<CUfunction> function =
      module ? device.getFunction(*module, entry.name, *shape)
             : module.takeError();
  if (!function)
    return function.takeError();
  if (emulator::Emulator *emulator = device.getEmulator())
    emulator->setLabels(staging.getLabels());
  if (Error error = device.launch(*function, *shape, pointers.data(), nullptr))
    return error;
  return staging.download();
}

Error command::execute(Input &input, Device &device,
                       const opt::ArgList &options) {
  Device::Scope scope(device);
  Staging staging(device);
  return (input.module ? executePtx : executeBundle)(input, device, staging,
                                                     options);
}

Error command::executeInPlace(Input &input, Device &device,
                              const opt::ArgList &options) {
  Device::Scope scope(device);
  Staging staging(device, /*isInPlace=*/true);
  return (input.module ? executePtx : executeBundle)(input, device, staging,
                                                     options);
}
