//===- Emulator.h - A CUDA driver on the CPU --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_EMULATOR_H
#define TRUCHET_EMULATOR_EMULATOR_H

#include "truchet/Cuda/Driver.h"
#include "truchet/Emulator/Profile.h"
#include "truchet/Emulator/Results.h"

#include <array>
#include <functional>
#include <memory>
#include <optional>

namespace truchet::emulator {

/// Bounds on a run, which make any input end quickly in a report.
struct Limits {
  uint64_t ptxBytes = uint64_t(32) << 20;
  /// Bytes that cuMemAlloc may have handed out at once.
  uint64_t deviceBytes = uint64_t(16) << 30;
  /// Host bytes for the registers and local memory of one cluster.
  uint64_t clusterBytes = uint64_t(2) << 30;
  /// Warp-wide instructions that one cluster may execute. One that uses memory
  /// or the tensor cores counts as many, by the time that it takes.
  uint64_t instructions = uint64_t(1) << 28;
  uint64_t ctas = uint64_t(1) << 24;
};

/// The order in which the clusters of a grid start.
enum class Order : uint8_t { Forward, Reverse, Shuffled };

/// Reads "forward", "reverse" or "shuffled".
std::optional<Order> parseOrder(llvm::StringRef name);

struct LaunchShape {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  std::array<unsigned, 3> cluster = {1, 1, 1};
  unsigned dynamicSharedBytes = 0;
};

/// Watches an emulator that serves a whole program, which takes it for a GPU.
/// Results then come here, and a launch succeeds whatever is found in it. The
/// emulator's lock is held during each call.
class Monitor {
public:
  virtual ~Monitor() = default;

  /// Must call `launch`, which runs the kernel named `entry`.
  virtual void run(llvm::StringRef entry, const LaunchShape &shape,
                   llvm::function_ref<Results()> launch) = 0;
  /// Comes within `launch`, if `Options::profile` is set.
  virtual void profiled(LaunchProfile profile) {}
  /// Receives a finding from outside a launch. It may have no file.
  virtual void report(const Finding &finding) = 0;
  /// Whether the launch is to go on as if this had not been found. Any host
  /// thread of the launch may ask.
  virtual bool suppresses(const Finding &finding) = 0;
};

struct Options {
  /// The GPU, as `.target` spells it.
  std::string arch = "sm_90a";
  /// The number of SMs; 0 gives that of the architecture's usual chip.
  unsigned sms = 0;
  /// Judges ordering and initialization. Hangs and bad addresses are reported
  /// even without it.
  bool check = false;
  /// Makes warnings errors.
  bool strict = false;
  /// Gathers `Results::counts`.
  bool count = false;
  /// 0 gives the plain schedule; another value, a reproducible random one.
  uint64_t seed = 0;
  /// At most this many CTAs are resident, though always one whole cluster; 0
  /// gives as many as the SMs hold. Queries of occupancy do not see it.
  unsigned residentCtas = 0;
  /// By default forward without a seed, and shuffled with one.
  std::optional<Order> order;
  /// Host threads to run on; 0 gives one a core.
  unsigned hostThreads = 0;
  Limits limits;
  /// Receives what the device prints, which otherwise goes to standard output.
  /// Called on the launching thread.
  std::function<void(llvm::StringRef)> print;
  /// If set, it must outlive the emulator.
  Monitor *monitor = nullptr;
  /// Predicts the time of each launch. Only a part of a large launch is then
  /// emulated, and it leaves memory as it was.
  std::optional<ProfileOptions> profile;
};

/// The author's names, which label findings and never change a verdict.
struct Labels {
  /// `count` objects of `size` bytes each, `stride` apart (0: adjacent), at an
  /// offset in dynamic shared memory. Several are shown as `name[index]`.
  struct Range {
    std::string name;
    uint32_t offset = 0;
    uint32_t size = 0;
    uint32_t count = 1;
    uint32_t stride = 0;
  };
  struct Role {
    std::string name;
    unsigned firstWarp = 0;
    unsigned numWarps = 0;
  };
  /// A tensor or workspace in global memory.
  struct Tensor {
    std::string name;
    CUdeviceptr address = 0;
    uint64_t size = 0;
  };
  std::vector<Range> buffers;
  std::vector<Range> barriers;
  std::vector<Role> roles;
  std::vector<Tensor> tensors;
};

/// What launching bare PTX needs to know about one of its kernels.
struct EntryInfo {
  struct Parameter {
    std::string name;
    /// The element type as PTX spells it, without the dot: "u64", "f32", "b8".
    std::string type;
    unsigned size = 0;
    unsigned alignment = 0;
  };
  std::string name;
  std::vector<Parameter> parameters;
  /// `.reqntid`, `.maxntid` and `.reqnctapercluster`.
  std::optional<std::array<unsigned, 3>> requiredBlock, maxBlock,
      requiredCluster;
};

struct ModuleInfo {
  /// `.target`, such as "sm_90a".
  std::string target;
  std::vector<EntryInfo> entries;
};

/// Reads the signatures in PTX text. The error's message is a whole diagnostic,
/// `FILE:LINE:COL: error: ...`.
llvm::Expected<ModuleInfo> inspectPtx(llvm::StringRef ptx,
                                      llvm::StringRef fileName,
                                      const Limits &limits = {});

class Device;

/// An emulated GPU. Several may exist, and each has a lock for its calls.
///
/// Push `getContext()` with cuCtxPushCurrent, then make calls through
/// `getDriver()` as on a GPU. Device 0 is the emulator whose context is
/// current, or else the system's. Modules are PTX, bare or in a fat binary.
/// Launches are synchronous. When loading or a launch ends in an error finding,
/// that call fails and `takeResults` says why; the context stays usable.
///
/// cuMemHostRegister takes any byte range that overlaps no other, and kernels
/// work on it in place; its device address equals the host address modulo 256.
/// Memory from cuMemAlloc starts out uninitialized and poisoned.
class Emulator {
public:
  /// Fails on an unknown architecture or an option out of range.
  static llvm::Expected<std::unique_ptr<Emulator>> create(Options options);
  ~Emulator();

  static const cuda::Driver &getDriver();
  /// Lets an emulator serve the threads that have no current context, as the
  /// stand-in for libcuda must. `get` may return null.
  static void setSystemEmulator(Emulator *(*get)());
  /// The primary context.
  CUcontext getContext() const;
  /// The options, with `sms` resolved.
  const Options &getOptions() const;

  /// Names the modules loaded from now on, in messages. If the name is empty,
  /// each is named after its first kernel.
  void setPtxName(llvm::StringRef fileName);
  /// Labels this thread's next launch only.
  void setLabels(Labels labels);

  /// Adds a finding from outside the emulator.
  void report(Finding finding);

  /// Keeps other threads' calls waiting.
  void lock();
  void unlock();
  /// For a forked child, in which the lock's holder no longer exists.
  void resetLock();

  /// Why the latest failing driver call was refused, with the values involved.
  llvm::StringRef getLastRefusal() const;
  /// Returns what has been found and counted since the last call.
  Results takeResults();
  /// Likewise for the profiles of launches, in order.
  std::vector<LaunchProfile> takeProfiles();

private:
  explicit Emulator(std::unique_ptr<Device> device);
  std::unique_ptr<Device> device;
};

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_EMULATOR_H
