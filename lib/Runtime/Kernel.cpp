//===- Kernel.cpp - A bundle on a device ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Kernel.h"
#include "Evaluator.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Runtime/Failure.h"
#include "truchet/Runtime/Streams.h"
#include "truchet/Runtime/TensorMap.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;
using bundle::EntryArgument;
using bundle::Expression;
using bundle::LaunchStep;
using Kind = Failure::Kind;

/// More than any device addresses, and far from overflowing.
static constexpr uint64_t maxScratchBytes = uint64_t(1) << 48;

namespace {
/// A range of addresses.
struct Span {
  uint64_t begin = 0;
  uint64_t end = 0;
};
} // namespace

static Span getSpan(const Argument &tensor) {
  if (tensor.isEmpty())
    return {};
  // The elements before the first one, and those from it on.
  uint64_t before = 0, after = 1;
  for (auto [extent, stride] : zip(tensor.shape, tensor.strides)) {
    uint64_t reach = uint64_t(extent - 1) * stride;
    if (stride < 0)
      before -= reach;
    else
      after += reach;
  }
  uint64_t bits = getBits(tensor.type);
  return {tensor.bits - divideCeil(before * bits, CHAR_BIT),
          tensor.bits + divideCeil(after * bits, CHAR_BIT)};
}

static bool isContiguous(const Argument &tensor) {
  int64_t dense = 1;
  for (auto [extent, stride] :
       zip(reverse(tensor.shape), reverse(tensor.strides))) {
    if (extent != 1 && stride != dense)
      return tensor.isEmpty();
    dense *= extent;
  }
  return true;
}

/// The rules for a caller's workspace that hold however much a call needs.
static Error checkWorkspace(const Argument &workspace,
                            ArrayRef<Argument> arguments,
                            const bundle::Bundle &bundle) {
  if (!isContiguous(workspace))
    return fail(Kind::Value,
                formatv("argument 'workspace' has the shape ({0}) and the "
                        "strides ({1}), but must be contiguous",
                        iterator_range(workspace.shape),
                        iterator_range(workspace.strides)));
  if (workspace.isReadOnly)
    return fail(Kind::Value,
                "argument 'workspace' is read-only, but must be writable");
  Span scratch = getSpan(workspace);
  for (auto [argument, parameter] : zip(arguments, bundle.parameters)) {
    Span span = argument.isTensor ? getSpan(argument) : Span();
    if (span.begin < scratch.end && scratch.begin < span.end)
      return fail(Kind::Value, "argument 'workspace' overlaps '" +
                                   parameter.name +
                                   "', but must have memory of its own");
  }
  return Error::success();
}

static Error checkRoom(const Argument &workspace, size_t bytes,
                       unsigned alignment) {
  auto [begin, end] = getSpan(workspace);
  if (end - begin < bytes)
    return fail(
        Kind::Value,
        formatv("argument 'workspace' has {0} bytes, but this call needs {1}",
                end - begin, bytes));
  if (begin % alignment)
    return fail(Kind::Value, formatv("argument 'workspace' has the address "
                                     "{0:x}, but must be aligned to {1} bytes",
                                     begin, alignment));
  return Error::success();
}

namespace truchet::runtime {

/// One call. Everything that can refuse its arguments happens in `prepare`,
/// before any step runs.
class Call {
public:
  Call(const Kernel &kernel, ArrayRef<Argument> arguments, CUstream stream,
       Allocator allocator)
      : kernel(kernel), bundle(*kernel.bundle), device(kernel.device),
        arguments(arguments), stream(stream), allocator(allocator),
        evaluator(bundle, arguments, device.getSmCount(),
                  map_to_vector<4>(
                      kernel.entries,
                      [](const auto &entry) { return entry.residentClusters; }),
                  kernel.getLastEvaluation()) {}

  Call(const Call &) = delete;
  ~Call();

  Error execute() {
    Error error = prepare();
    return error ? std::move(error) : run();
  }

private:
  static constexpr size_t inlineMaps = 8;

  struct Launch {
    LaunchShape shape;
    /// The value of each of the entry's parameters, tensor maps aside.
    SmallVector<uint64_t, 32> values;
  };
  /// A part of the call's one block of scratch memory.
  struct Scratch {
    size_t bytes = 0;
    /// Whether it is zeroed before the first launch.
    bool isZeroed = false;
    size_t offset = 0;
    /// On the emulator, where the kernel sees it.
    CUdeviceptr alias = 0;
  };
  struct Map {
    TensorMapShape shape;
    /// The index in `scratch` of what it describes in place of an empty tensor.
    std::optional<unsigned> standIn;
  };

  Error prepare();
  Error run();
  Error checkRequirements();
  Error measureWorkspaces();
  Error measureTensorMaps();
  Error allocateScratch();
  Error separateScratch();
  Error encodeTensorMaps();
  CUdeviceptr getAddress(const Scratch &part) const {
    if (part.alias || !part.bytes)
      return part.alias;
    return scratchAddress + part.offset;
  }
  /// A scalar's bits, or the address of a tensor or workspace.
  uint64_t getBits(unsigned index) const {
    return index < arguments.size()
               ? arguments[index].bits
               : getAddress(scratch[index - arguments.size()]);
  }
  Error prepareLaunch(const LaunchStep &step, Launch &launch);
  Error zero(CUdeviceptr address, size_t bytes);
  void label(const LaunchStep &step) const;

  const Kernel &kernel;
  const bundle::Bundle &bundle;
  Device &device;
  ArrayRef<Argument> arguments;
  CUstream stream;
  Allocator allocator;
  Evaluator evaluator;
  /// The workspaces, then the stand-ins.
  SmallVector<Scratch, 4> scratch;
  CUdeviceptr scratchAddress = 0;
  /// The zeroed parts come first, and end here.
  size_t zeroedBytes = 0;
  SmallVector<Map, inlineMaps> mapPlans;
  /// In `fewMaps` or `manyMaps`. A SmallVector would not keep their alignment
  /// on the heap.
  MutableArrayRef<CUtensorMap> maps;
  SmallVector<CUtensorMap, inlineMaps> fewMaps;
  std::vector<CUtensorMap> manyMaps;
  SmallVector<Launch, 2> launches;
};

} // namespace truchet::runtime

Error Call::checkRequirements() {
  for (const bundle::Requirement &requirement : bundle.requirements) {
    int64_t left = evaluator.evaluate(requirement.left);
    int64_t right = evaluator.evaluate(requirement.right);
    StringRef colon = requirement.message.empty() ? "" : ": ";
    if (Error error = evaluator.takeError())
      return make_error<Failure>(Kind::Value,
                                 formatv("{0}{1}{2}", requirement.message,
                                         colon, toString(std::move(error))),
                                 requirement.location);
    bool isEqual = requirement.relation == bundle::Requirement::Relation::Equal;
    if (isEqual ? left == right : left <= right)
      continue;
    std::string limit = std::to_string(right);
    if (requirement.right.kind != Expression::Kind::Constant)
      limit = format(requirement.right, bundle) + ", which is " + limit;
    std::string detail = formatv("{0} is {1}, but must {2} {3}",
                                 format(requirement.left, bundle), left,
                                 isEqual ? "equal" : "be at most", limit);
    // Choices and conditions, spelt out as arithmetic, would bury the message.
    constexpr size_t maxDetail = 240;
    bool showsDetail = detail.size() <= maxDetail || colon.empty();
    return make_error<Failure>(Kind::Value,
                               requirement.message +
                                   (showsDetail ? colon.str() + detail : ""),
                               requirement.location);
  }
  return Error::success();
}

Error Call::measureWorkspaces() {
  for (const bundle::Workspace &workspace : bundle.workspaces) {
    SmallVector<int64_t, 5> shape;
    for (const Expression &expression : workspace.shape) {
      shape.push_back(evaluator.evaluate(expression));
      if (Error error = evaluator.takeError())
        return error;
      if (shape.back() < 0)
        return fail(
            Kind::Value,
            formatv(
                "workspace '{0}' would have the negative extent {1}, from {2}",
                workspace.name, shape.back(), format(expression, bundle)));
    }
    uint64_t bits = truchet::getBits(workspace.type);
    for (uint64_t extent : shape)
      bits = SaturatingMultiply(bits, extent);
    uint64_t bytes = divideCeil(bits, CHAR_BIT);
    if (bytes > maxScratchBytes)
      return fail(Kind::Value,
                  formatv("workspace '{0}' would have {1:$[ x ]} elements of "
                          "{2}, but may have at most 2^48 bytes",
                          workspace.name, iterator_range(shape),
                          getName(workspace.type)));
    scratch.push_back({bytes});
  }
  for (const auto &step : bundle.steps) {
    const auto *zeroStep = std::get_if<bundle::ZeroStep>(&step);
    if (!zeroStep)
      break;
    scratch[zeroStep->workspace].isZeroed = true;
  }
  return Error::success();
}

Error Call::measureTensorMaps() {
  for (const bundle::TensorMap &recipe : bundle.tensorMaps) {
    unsigned index = recipe.parameter;
    const bundle::Workspace *workspace = findWorkspace(bundle, index);
    bool isEmpty = workspace ? !scratch[index - arguments.size()].bytes
                             : arguments[index].isEmpty();
    TensorMapShape shape{.type = workspace ? workspace->type
                                           : arguments[index].type,
                         .rank = static_cast<unsigned>(recipe.box.size()),
                         .swizzleBytes = recipe.swizzleBytes,
                         .hasGaps = recipe.hasGaps};
    for (unsigned dimension = 0; dimension < shape.rank; ++dimension) {
      shape.extents[dimension] =
          isEmpty ? 0 : evaluator.evaluate(recipe.extents[dimension]);
      shape.box[dimension] = recipe.box[dimension];
      if (dimension)
        shape.strides[dimension] =
            evaluator.evaluate(recipe.strides[dimension - 1]);
    }
    mapPlans.push_back({shape});
    if (shape.isEmpty()) {
      mapPlans.back().standIn = scratch.size();
      scratch.push_back({emptyTensorMapBytes, /*isZeroed=*/true});
    }
  }
  return evaluator.takeError();
}

Error Call::allocateScratch() {
  uint64_t end = 0;
  for (bool isZeroed : {true, false}) {
    for (Scratch &part : scratch) {
      if (part.isZeroed != isZeroed || !part.bytes)
        continue;
      part.offset = alignTo(end, scratchAlignment);
      end = part.offset + part.bytes;
      if (end > maxScratchBytes)
        return fail(Kind::Value, "the workspaces of '" + bundle.name +
                                     "' would have more than the 2^48 bytes "
                                     "that they may have together");
    }
    if (isZeroed)
      zeroedBytes = end;
  }
  if (!end)
    return Error::success();
  if (Error error = allocator(end).moveInto(scratchAddress))
    return error;
  return device.getDriver().isEmulated() ? separateScratch() : Error::success();
}

/// Lets the emulator catch an access that strays from one part into the next,
/// and a read of what the block held before this call.
Error Call::separateScratch() {
  for (Scratch &part : scratch) {
    if (!part.bytes)
      continue;
    if (device.getDriver().cuTruchetMemAlias(
            &part.alias, scratchAddress + part.offset, part.bytes,
            /*forgets=*/!part.isZeroed, stream))
      return fail(Kind::Value,
                  formatv("the allocator gave the address {0:x}, where the "
                          "emulator has no {1} bytes",
                          scratchAddress, part.offset + part.bytes));
  }
  return Error::success();
}

Call::~Call() {
  for (const Scratch &part : scratch)
    if (part.alias)
      device.getDriver().cuMemFree(part.alias);
}

Error Call::encodeTensorMaps() {
  if (mapPlans.size() <= inlineMaps) {
    fewMaps.resize(mapPlans.size());
    maps = fewMaps;
  } else {
    manyMaps.resize(mapPlans.size());
    maps = manyMaps;
  }
  for (auto [recipe, plan, map] : zip(bundle.tensorMaps, mapPlans, maps)) {
    CUdeviceptr address = plan.standIn ? getAddress(scratch[*plan.standIn])
                                       : getBits(recipe.parameter);
    if (Error error = encodeTensorMap(device, plan.shape, address,
                                      getName(bundle, recipe.parameter), map))
      return error;
  }
  return Error::success();
}

Error Call::prepareLaunch(const LaunchStep &step, Launch &launch) {
  static constexpr int64_t maxGrid[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
  for (auto [axis, expression] : enumerate(step.grid)) {
    int64_t extent = evaluator.evaluate(expression);
    if (Error error = evaluator.takeError())
      return error;
    if (extent < 0 || extent > maxGrid[axis])
      return fail(Kind::Value,
                  formatv("the grid of '{0}' would have {1} CTAs along {2}, "
                          "from {3}, but may have 0 to {4}",
                          step.entry, extent, "xyz"[axis],
                          format(expression, bundle), maxGrid[axis]));
    launch.shape.grid[axis] = extent;
  }
  for (const EntryArgument &argument : step.arguments) {
    uint64_t &value = launch.values.emplace_back(0);
    switch (argument.kind) {
    case EntryArgument::Kind::Address:
    case EntryArgument::Kind::Scalar:
      value = getBits(argument.index);
      break;
    case EntryArgument::Kind::TensorMap:
      break;
    case EntryArgument::Kind::Int32:
    case EntryArgument::Kind::Int64: {
      int64_t number = evaluator.evaluate(argument.value);
      if (argument.kind == EntryArgument::Kind::Int32 && !isInt<32>(number))
        return fail(Kind::Value,
                    formatv("{0} is {1}, but must fit in 32 bits",
                            format(argument.value, bundle), number));
      value = number;
      break;
    }
    }
  }
  return evaluator.takeError();
}

Error Call::prepare() {
  if (Error error = checkRequirements())
    return error;
  if (Error error = measureWorkspaces())
    return error;
  if (Error error = measureTensorMaps())
    return error;
  if (Error error = allocateScratch())
    return error;
  if (Error error = encodeTensorMaps())
    return error;
  for (const auto &step : bundle.steps) {
    const auto *launchStep = std::get_if<LaunchStep>(&step);
    if (!launchStep)
      continue;
    const Kernel::Entry &entry = kernel.entries[launches.size()];
    evaluator.enterLaunch(launches.size());
    Launch &launch = launches.emplace_back();
    launch.shape = entry.shape;
    if (Error error = prepareLaunch(*launchStep, launch))
      return error;
  }
  if (std::optional<Evaluation> evaluation = evaluator.takeEvaluation())
    kernel.setLastEvaluation(std::move(*evaluation));
  return Error::success();
}

Error Call::zero(CUdeviceptr address, size_t bytes) {
  if (!bytes)
    return Error::success();
  return device.check(
      device.getDriver().cuMemsetD8Async(address, 0, bytes, stream),
      "zeroing a workspace");
}

/// Gives the emulator the author's names, for the findings of the next launch.
void Call::label(const LaunchStep &step) const {
  using cuda::LabelKind;
  auto add = [&](LabelKind kind, const std::string &name, uint64_t start,
                 uint64_t size) {
    device.getDriver().cuTruchetLabelLaunch(kind, name.c_str(), start, size);
  };
  for (const bundle::NamedRange &buffer : step.buffers)
    add(LabelKind::Buffer, buffer.name, buffer.begin, buffer.size);
  for (const bundle::NamedRange &barriers : step.barriers)
    add(LabelKind::Barriers, barriers.name, barriers.begin, barriers.size);
  for (const bundle::NamedRange &role : step.roles)
    add(LabelKind::Role, role.name, role.begin, role.size);
  for (auto [parameter, argument] : zip(bundle.parameters, arguments)) {
    if (!argument.isTensor)
      continue;
    Span span = getSpan(argument);
    add(LabelKind::Tensor, parameter.name, span.begin, span.end - span.begin);
  }
  for (auto [workspace, part] : zip(bundle.workspaces, scratch))
    add(LabelKind::Tensor, workspace.name, getAddress(part), part.bytes);
}

Error Call::run() {
  if (Error error = zero(scratchAddress, zeroedBytes))
    return error;
  // A launch never overlaps the zeroing. So tickets and semaphores may be used
  // before a wait that the author has placed.
  bool followsZeroing = zeroedBytes != 0;
  unsigned launchIndex = 0;
  for (const auto &step : bundle.steps) {
    if (const auto *zeroStep = std::get_if<bundle::ZeroStep>(&step)) {
      // Those before the first launch have just been done, all at once.
      const Scratch &part = scratch[zeroStep->workspace];
      size_t bytes = launchIndex ? part.bytes : 0;
      if (Error error = zero(getAddress(part), bytes))
        return error;
      followsZeroing |= bytes != 0;
      continue;
    }
    const auto &launchStep = std::get<LaunchStep>(step);
    CUfunction function = kernel.entries[launchIndex].function;
    Launch &launch = launches[launchIndex++];
    if (is_contained(launch.shape.grid, 0u))
      continue;
    launch.shape.isDependent = launchStep.isDependent && !followsZeroing;
    followsZeroing = false;
    // Hosts are little-endian, so a narrow value starts where a wide one does.
    SmallVector<void *, 32> pointers;
    for (auto [argument, value] : zip(launchStep.arguments, launch.values)) {
      if (argument.kind == EntryArgument::Kind::TensorMap)
        pointers.push_back(&maps[argument.index]);
      else
        pointers.push_back(&value);
    }
    if (device.getDriver().isEmulated())
      label(launchStep);
    if (Error error =
            device.launch(function, launch.shape, pointers.data(), stream))
      return error;
  }
  return Error::success();
}

Expected<std::unique_ptr<Kernel>>
Kernel::load(std::shared_ptr<const bundle::Bundle> source, Device &device) {
  std::unique_ptr<Kernel> kernel(new Kernel(std::move(source), device));
  const bundle::Bundle &bundle = *kernel->bundle;
  if (Error error = verify(bundle))
    return fail(Kind::Value, toString(std::move(error)));
  Device::Scope scope(device);
  // Finding an entry or its occupancy may load too, where loading is lazy.
  RelaxedCapture relaxed(device.getDriver());
  if (Error error = device
                        .loadModule(bundle.name + ".ptx", bundle.arch,
                                    bundle.ptx, bundle.cubin)
                        .moveInto(kernel->module))
    return error;

  // The shared-memory limit belongs to an entry, which steps may share.
  StringMap<unsigned> sharedLimits;
  SmallVector<Entry, 1> entries;
  for (const auto &step : bundle.steps) {
    const auto *launch = std::get_if<LaunchStep>(&step);
    if (!launch)
      continue;
    Entry &entry = entries.emplace_back();
    entry.shape = {.block = {launch->threads, 1, 1},
                   .cluster = launch->cluster,
                   .sharedBytes = launch->sharedBytes};
    LaunchShape largest = entry.shape;
    unsigned &limit = sharedLimits[launch->entry];
    largest.sharedBytes = limit = std::max(limit, launch->sharedBytes);
    if (Error error = device.getFunction(kernel->module, launch->entry, largest)
                          .moveInto(entry.function))
      return error;
    if (Error error = device.countResidentClusters(entry.function, entry.shape)
                          .moveInto(entry.residentClusters))
      return error;
    // A persistent grid would otherwise be empty, and silently do nothing.
    if (!entry.residentClusters)
      return fail(
          Kind::Architecture,
          formatv("{0}, with {1} SMs, cannot hold one cluster of '{2}': "
                  "{3:$[x]} CTAs of {4} threads and {5} shared bytes",
                  device.getName(), device.getSmCount(), launch->entry,
                  iterator_range(launch->cluster), launch->threads,
                  launch->sharedBytes));
  }
  kernel->entries = std::move(entries);
  return kernel;
}

std::shared_ptr<const Evaluation> Kernel::getLastEvaluation() const {
  std::scoped_lock lock(evaluationMutex);
  return lastEvaluation;
}

void Kernel::setLastEvaluation(Evaluation evaluation) const {
  auto shared = std::make_shared<const Evaluation>(std::move(evaluation));
  std::scoped_lock lock(evaluationMutex);
  lastEvaluation = std::move(shared);
}

Kernel::~Kernel() {
  if (!module)
    return;
  Device::Scope scope(device);
  RelaxedCapture relaxed(device.getDriver());
  // Launches may still be running its code, unless it failed to load.
  if (!entries.empty())
    device.getDriver().cuCtxSynchronize();
  device.getDriver().cuModuleUnload(module);
}

Error Kernel::checkArguments(ArrayRef<Argument> arguments) const {
  if (arguments.size() != bundle->parameters.size())
    return fail(Kind::Type,
                formatv("'{0}' takes {1} arguments, but got {2}", bundle->name,
                        bundle->parameters.size(), arguments.size()));
  for (auto [argument, parameter] : zip(arguments, bundle->parameters))
    if (Error error = check(argument, parameter))
      return error;
  return Error::success();
}

Error Kernel::launch(ArrayRef<Argument> arguments, CUstream stream,
                     Allocator allocator) const {
  if (Error error = checkArguments(arguments))
    return error;
  Device::Scope scope(device);
  Allocations owned(device, stream);
  auto allocate = [&](size_t bytes) -> Expected<CUdeviceptr> {
    if (!allocator && isCapturing(device.getDriver(), stream))
      return fail(Kind::Value, "'" + bundle->name +
                                   "' needs a workspace, which on a stream "
                                   "that is being captured must come from an "
                                   "allocator");
    Expected<CUdeviceptr> address =
        allocator ? allocator(bytes) : owned.allocate(bytes);
    if (!address || *address % scratchAlignment == 0)
      return address;
    return fail(Kind::Value,
                formatv("the allocator gave the address {0:x}, but a workspace "
                        "must be aligned to {1} bytes",
                        *address, scratchAlignment));
  };
  return Call(*this, arguments, stream, allocate).execute();
}

Error Kernel::launch(ArrayRef<Argument> arguments, CUstream stream,
                     const Argument &workspace) const {
  if (Error error = checkArguments(arguments))
    return error;
  if (Error error = checkWorkspace(workspace, arguments, *bundle))
    return error;
  Device::Scope scope(device);
  auto allocate = [&](size_t bytes) -> Expected<CUdeviceptr> {
    if (Error error = checkRoom(workspace, bytes, scratchAlignment))
      return error;
    return workspace.bits;
  };
  return Call(*this, arguments, stream, allocate).execute();
}

Error Kernel::launchOnHostMemory(ArrayRef<Argument> given,
                                 const Argument *workspace) const {
  if (Error error = checkArguments(given))
    return error;
  SmallVector<Argument> arguments(given);
  if (workspace) {
    if (Error error = checkWorkspace(*workspace, given, *bundle))
      return error;
    arguments.push_back(*workspace);
  }
  auto hasData = [](const Argument &argument) {
    return argument.isTensor && !argument.isEmpty();
  };

  // Views of one array overlap, but registered ranges may not.
  SmallVector<Span> spans, ranges;
  for (const Argument &tensor : make_filter_range(arguments, hasData))
    spans.push_back(getSpan(tensor));
  sort(spans, [](Span left, Span right) { return left.begin < right.begin; });
  for (Span span : spans) {
    if (ranges.empty() || span.begin >= ranges.back().end)
      ranges.push_back(span);
    ranges.back().end = std::max(ranges.back().end, span.end);
  }

  Device::Scope scope(device);
  const cuda::Driver &driver = device.getDriver();
  SmallVector<void *> registered;
  scope_exit unregister([&] {
    for (void *host : registered)
      driver.cuMemHostUnregister(host);
  });
  SmallVector<Argument> mapped(arguments);
  for (Span range : ranges) {
    void *host = reinterpret_cast<void *>(range.begin);
    CUdeviceptr base = 0;
    CUresult result = driver.cuMemHostRegister(host, range.end - range.begin,
                                               CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS) {
      registered.push_back(host);
      result = driver.cuMemHostGetDevicePointer(&base, host, 0);
    }
    if (Error error = device.check(result, "mapping host memory"))
      return error;
    for (auto [original, moved] : zip(arguments, mapped))
      if (hasData(original) && range.begin <= original.bits &&
          original.bits < range.end)
        moved.bits = base + (original.bits - range.begin);
  }
  if (!workspace)
    return launch(mapped, nullptr);
  auto allocate = [&](size_t bytes) -> Expected<CUdeviceptr> {
    // No host array promises more, and the kernel sees aligned aliases.
    if (Error error = checkRoom(*workspace, bytes, Argument::maxAlignment))
      return error;
    return mapped.back().bits;
  };
  return Call(*this, ArrayRef(mapped).drop_back(), nullptr, allocate).execute();
}
