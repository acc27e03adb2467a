//===- Cache.cpp - Compiled bundles on disk -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An entry is its key and then a bundle, which has a checksum. It is written
// under a name of its own and renamed, so no lock and no fsync is needed: what
// a crash leaves behind fails the checksum or is never looked up.
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Cache.h"
#include "truchet/Bundle/Format.h"
#include "truchet/Compiler/Temporary.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>

using namespace llvm;
using namespace truchet;

/// The notes of the loaded object that holds this code. The linker puts a hash
/// of the whole object among them, which unlike the file on disk cannot change
/// under a running process.
static std::string getBuildNotes() {
  std::string notes;
  auto visit = [](dl_phdr_info *object, size_t, void *result) -> int {
    ArrayRef segments(object->dlpi_phdr, object->dlpi_phnum);
    auto self = reinterpret_cast<uintptr_t>(&getBuildNotes) - object->dlpi_addr;
    if (none_of(segments, [&](const auto &segment) {
          return segment.p_type == PT_LOAD &&
                 self - segment.p_vaddr < segment.p_memsz;
        }))
      return 0;
    for (const auto &segment : segments)
      if (segment.p_type == PT_NOTE)
        static_cast<std::string *>(result)->append(
            reinterpret_cast<const char *>(object->dlpi_addr + segment.p_vaddr),
            segment.p_memsz);
    return 1;
  };
  dl_iterate_phdr(visit, &notes);
  return notes;
}

std::string Cache::makeKey(ArrayRef<StringRef> parts) {
  BLAKE3 hash;
  hash.update(getBuildNotes());
  for (StringRef part : parts) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(part);
  }
  return toHex(hash.final<20>(), /*LowerCase=*/true);
}

Cache Cache::fromEnvironment() {
  SmallString<128> folder;
  if (std::optional<std::string> chosen =
          sys::Process::GetEnv("TRUCHET_CACHE_DIR"))
    folder = *chosen;
  else if (sys::path::cache_directory(folder))
    sys::path::append(folder, "truchet");
  uint32_t mebibytes = 1024;
  if (std::optional<std::string> size =
          sys::Process::GetEnv("TRUCHET_CACHE_MIB"))
    to_integer(*size, mebibytes, 10);
  return {mebibytes ? std::string(folder) : "", uint64_t(mebibytes) << 20};
}

/// llvm::pruneCache removes only files with this prefix.
std::string Cache::getPath(StringRef key) const {
  return (folder + "/llvmcache-" + key).str();
}

std::optional<bundle::Bundle> Cache::load(StringRef key) const {
  std::string path = getPath(key);
  if (folder.empty() || !sys::fs::is_regular_file(path))
    return std::nullopt;
  // Read, not mapped: another process may truncate the file.
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false,
                                    /*RequiresNullTerminator=*/true,
                                    /*IsVolatile=*/true);
  StringRef bytes = file ? (*file)->getBuffer() : "";
  if (!bytes.consume_front(key))
    return std::nullopt;
  // Pruning goes by access time, which many file systems do not keep.
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return expectedToOptional(bundle::deserialize(bytes));
}

void Cache::store(StringRef key, const bundle::Bundle &bundle) const {
  if (folder.empty() || sys::fs::create_directories(folder))
    return;
  // Not a TempFile, which would install signal handlers in the host process.
  std::string path = getPath(key), temporary = path + makeUniqueSuffix();
  std::error_code failure;
  raw_fd_ostream os(temporary, failure, sys::fs::CD_CreateNew);
  if (failure)
    return;
  os << key << serialize(bundle);
  os.close();
  if (os.has_error() || sys::fs::rename(temporary, path))
    std::ignore = sys::fs::remove(temporary);
  os.clear_error();

  // What killed writers left has the same prefix, so it ages out as well.
  CachePruningPolicy policy;
  // Pruning visits every entry, so a larger cache is pruned less often.
  constexpr uint64_t maxBytesStoredPerSecond = 64 << 20;
  policy.Interval = std::chrono::seconds(maxBytes / maxBytesStoredPerSecond);
  policy.Expiration = std::chrono::seconds(0);
  policy.MaxSizePercentageOfAvailableSpace = 0;
  policy.MaxSizeBytes = maxBytes;
  pruneCache(folder, policy);
}
