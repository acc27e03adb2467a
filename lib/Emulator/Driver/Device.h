//===- Device.h - The state behind the driver's calls -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The other files of this folder define the calls that cuda.h declares, under
// their own names. Only the stand-in for libcuda exports them.
//
// Work is done by the time that its call returns, unless its stream is being
// captured. So the streams of a device run in the order of the host's calls.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H
#define TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H

#include "Check/Check.h"
#include "Machine/Launch.h"
#include "truchet/Cuda/Extensions.h"

#include <deque>
#include <set>

namespace truchet::emulator {

struct LoadedModule;

constexpr Dim3 largestGrid = {INT32_MAX, UINT16_MAX, UINT16_MAX};
constexpr Dim3 largestBlock = {1024, 1024, 64};
constexpr unsigned sharedBytesWithoutOptIn = 48 << 10;
/// Of the rows from cuMemAllocPitch.
constexpr unsigned pitchAlignment = 512;

/// What a CUfunction or a CUkernel points to.
struct Kernel {
  /// Registers a thread at entry; 0 if the PTX leaves the number to ptxas.
  unsigned getEntryRegisters() const;
  unsigned getMaxThreads() const;

  std::unique_ptr<Program> program;
  LoadedModule *module = nullptr;
  /// As the PTX spells it.
  std::string name;
  /// The source's names, once they have been given or looked for.
  std::optional<std::vector<std::string>> parameterNames;
  unsigned maxDynamicSharedBytes = 0;
  bool allowsLargeClusters = false;
};

/// What a CUmodule or a CUlibrary points to.
struct LoadedModule {
  std::unique_ptr<Module> syntax;
  std::vector<Region *> variables;
  std::map<llvm::StringRef, Kernel> kernels;
};

/// Memory that the program frees. A graph may keep it for longer.
struct Allocation {
  enum Kind : uint8_t { OnDevice, Pinned, Managed };

  Allocation(Device &device, Region &region, Kind kind)
      : device(device), region(region), kind(kind) {}
  Allocation(const Allocation &) = delete;
  ~Allocation();

  Device &device;
  Region &region;
  Kind kind;
  /// What an alias is a part of.
  std::shared_ptr<Allocation> parent;
};

/// References to one CUuserObject. Its destructor is the program's function,
/// so the last of them must be dropped without the device's lock.
struct UserReferences {
  std::shared_ptr<void> object;
  uint64_t count = 0;
};
using UserObjects = std::map<CUuserObject, UserReferences>;

/// One item on a stream. It runs with the device's lock held.
using Work = std::function<CUresult()>;

/// What a CUgraph or a CUgraphExec points to.
struct Graph {
  /// In the order of their capture, which respects every dependency.
  std::vector<Work> nodes;
  /// What was allocated or freed during the capture. Caching allocators keep
  /// such memory for the graph, but they are turned off for the checker's sake.
  std::vector<std::shared_ptr<Allocation>> memory;
  UserObjects userObjects;
};

/// A graph that is being captured.
struct Capture {
  uint64_t id;
  CUstream origin;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// The nodes on which no other depends.
  std::set<size_t> leaves;
  bool isInvalid = false;
};

/// Where a stream or an event stands in a capture.
struct CapturePoint {
  /// Expires when the capture ends.
  std::weak_ptr<Capture> capture;
  /// The nodes that come directly before this point.
  std::set<size_t> dependencies;
};

struct Stream {
  uint64_t id = 0;
  unsigned flags = 0;
  int priority = 0;
  CapturePoint point;
};

struct Event {
  unsigned flags = 0;
  /// The device's clock when it was last recorded.
  std::optional<uint64_t> microseconds;
  CapturePoint point;
};

/// What a CUcontext points to. The contexts of a device share all its state.
struct Context {
  Device &device;
  uint64_t id = 0;
  unsigned flags = 0;
  bool isDestroyed = false;
};

/// Owns the objects of one type, whose addresses are their handles.
template <typename Handle, typename T>
class HandleTable {
public:
  Handle add(std::shared_ptr<T> object) {
    auto handle = reinterpret_cast<Handle>(object.get());
    objects[handle] = std::move(object);
    return handle;
  }
  /// Null unless the handle is live.
  std::shared_ptr<T> find(Handle handle) const {
    auto it = objects.find(handle);
    return it == objects.end() ? nullptr : it->second;
  }
  bool erase(Handle handle) { return objects.erase(handle); }

private:
  std::map<Handle, std::shared_ptr<T>> objects;
};

/// One emulated GPU.
class Device {
public:
  Device(Options options, const Architecture &architecture)
      : options(std::move(options)), architecture(architecture) {}

  /// The calling thread's stack of current contexts.
  static std::vector<Context *> &getContextStack();
  /// Device 0: that of the current context, or else the system's, or null.
  static Device *getFirst();
  static Emulator *(*getSystemEmulator)();

  /// Keeps the reason and returns the code.
  CUresult refuse(const llvm::Twine &reason,
                  CUresult code = CUDA_ERROR_INVALID_VALUE) {
    lastRefusal = reason.str();
    return code;
  }
  CUresult refuseHandle(const llvm::Twine &noun) {
    return refuse("no such " + noun, CUDA_ERROR_INVALID_HANDLE);
  }
  /// Refuses what a GPU would do, so that the program is not judged.
  CUresult refuseAsNotModelled(const llvm::Twine &reason,
                               const llvm::Twine &cure = "",
                               CUresult code = CUDA_ERROR_NOT_SUPPORTED);
  /// Hands over a finding that belongs to no running launch.
  void report(Finding finding);

  /// Null if it would exceed the limit.
  Region *allocate(uint64_t size, Allocation::Kind kind = Allocation::OnDevice);
  void release(Region &region);
  /// Makes the graphs that are being captured keep the memory.
  void keepForCaptures(const std::shared_ptr<Allocation> &allocation);

  /// Takes a CUfunction or a CUkernel. Null unless the handle is live.
  Kernel *findKernel(const void *handle) const;
  /// Null unless the handle is live, or names a default stream.
  Stream *findStream(CUstream handle);
  /// Does the work now, or adds it to the graph that the stream is capturing.
  CUresult enqueue(CUstream stream, Work work);
  /// Refuses what a capture forbids, which also spoils that capture.
  CUresult invalidate(Capture &capture, const llvm::Twine &reason,
                      CUresult code = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

  const Options options;
  const Architecture &architecture;
  /// Held during every call. A signal handler may call in mid-launch.
  std::recursive_mutex mutex;
  uint64_t lastId = 0;

  Context primaryContext{*this};
  /// None is removed, since another thread may still have it current.
  std::deque<Context> otherContexts;
  std::map<CUlimit, size_t> limits;

  /// By its id, each stream whose latest work is a launch that nothing has
  /// waited for. In a capture, the entry is filled in when the graph runs.
  std::map<uint64_t, std::shared_ptr<RunningLaunches>> running;

  GlobalMemory memory;
  uint64_t allocatedBytes = 0;
  /// By device address.
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  /// By host address.
  std::map<uintptr_t, Region *> registered;
  std::map<CUmemPool_attribute, uint64_t> poolSettings;

  HandleTable<CUmodule, LoadedModule> modules;
  std::set<const void *> kernels;

  Stream defaultStream;
  HandleTable<CUstream, Stream> streams;
  HandleTable<CUevent, Event> events;
  /// What events read. It counts calls, so that a run can be repeated.
  uint64_t microseconds = 0;
  std::vector<std::shared_ptr<Capture>> captures;
  HandleTable<CUgraph, Graph> graphs;
  HandleTable<CUgraphExec, Graph> executableGraphs;
  /// The program's own references.
  UserObjects userObjects;

  /// If empty, a module is named after its file or its first kernel.
  std::string ptxName = "<ptx>";
  Results results;
  std::vector<LaunchProfile> profiles;
  std::string lastRefusal;
  /// Whether a call has been reported, rather than carried out.
  bool hasLeftWorkUndone = false;
};

/// The labels for this thread's next launch.
Labels &getPendingLabels();

using Call = llvm::function_ref<CUresult(Device &)>;

/// Runs a call on the current context's device, with its lock held.
CUresult inContext(Call call);
/// Likewise for a call that needs no current context.
CUresult onDevice(CUdevice ordinal, Call call);
/// Likewise for a call about a CUfunction or a CUkernel.
CUresult onKernel(const void *handle,
                  llvm::function_ref<CUresult(Device &, Kernel &)> call);

/// Stores a call's answer.
template <typename T, typename Value>
CUresult give(T *result, Value value) {
  if (!result)
    return CUDA_ERROR_INVALID_VALUE;
  *result = value;
  return CUDA_SUCCESS;
}

/// The body of a call that only checks its arguments, such as a hint.
inline CUresult succeed(Device &) { return CUDA_SUCCESS; }

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H
