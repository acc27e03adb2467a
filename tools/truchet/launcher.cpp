//===- launcher.cpp - The truchet command that pip installs ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A wheel holds no links, and a script would start Python for every command.
// Nor can a run path lead to libtruchet, because one wheel serves many versions
// of Python, and each keeps its packages in a folder of another name. So this
// program looks for the library under its own prefix.
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/Main.h"

#include <cstdio>
#include <dlfcn.h>
#include <filesystem>
#include <vector>

namespace fs = std::filesystem;

/// The folders where pip puts packages if it puts commands in `prefix`/bin.
static std::vector<fs::path> listPackageFolders(const fs::path &prefix) {
  // That of `pip install --target`.
  std::vector<fs::path> folders = {prefix};
  std::error_code ignored;
  for (const char *lib : {"lib", "lib64"})
    for (const fs::path &python : fs::directory_iterator(prefix / lib, ignored))
      if (python.filename().native().starts_with("python3"))
        for (const char *packages : {"site-packages", "dist-packages"})
          folders.push_back(python / packages);
  return folders;
}

/// Where several Pythons share a prefix, the last installation wrote this
/// program. The path is empty if there is none.
static fs::path findNewestLibrary(const fs::path &prefix) {
  fs::path newest;
  auto newestTime = fs::file_time_type::min();
  for (const fs::path &folder : listPackageFolders(prefix)) {
    fs::path library = folder / "truchet/lib/libtruchet.so";
    std::error_code missing;
    fs::file_time_type time = fs::last_write_time(library, missing);
    if (!missing && time > newestTime) {
      newest = library;
      newestTime = time;
    }
  }
  return newest;
}

int main(int argc, char **argv) {
  std::error_code failure;
  fs::path self = fs::read_symlink("/proc/self/exe", failure);
  if (failure) {
    std::fprintf(stderr, "truchet: error: cannot read /proc/self/exe: %s\n",
                 failure.message().c_str());
    return 1;
  }
  fs::path prefix = self.parent_path().parent_path();
  fs::path path = findNewestLibrary(prefix);
  if (path.empty()) {
    std::fprintf(stderr,
                 "truchet: error: no Python under %s has the truchet package; "
                 "link to the command instead of copying it\n",
                 prefix.c_str());
    return 1;
  }
  void *library = dlopen(path.c_str(), RTLD_LAZY);
  void *entry = library ? dlsym(library, "truchetCommandMain") : nullptr;
  if (!entry) {
    std::fprintf(stderr, "truchet: error: %s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<decltype(&truchetCommandMain)>(entry)(argc, argv);
}
