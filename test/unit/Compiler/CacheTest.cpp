//===- CacheTest.cpp - The disk cache -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Cache.h"
#include "../Runtime/Scale.h"

#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

using namespace truchet;
namespace fs = std::filesystem;

namespace {

class CacheTest : public testing::Test {
protected:
  CacheTest() {
    llvm::SmallString<128> path;
    EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("cache", path));
    root = path.c_str();
    folder = root / "100% new";
  }
  ~CacheTest() override { fs::remove_all(root); }

  Cache open(uint64_t maxBytes = 1 << 30) const { return {folder, maxBytes}; }
  fs::path getEntry(const std::string &key) const {
    return folder / ("llvmcache-" + key);
  }
  static bundle::Bundle make(const std::string &name, size_t bytes = 100'000) {
    bundle::Bundle bundle = test::makeScale();
    bundle.name = name;
    bundle.cubin.resize(bytes);
    return bundle;
  }
  std::string loadName(const std::string &key) const {
    std::optional<bundle::Bundle> bundle = open().load(key);
    return bundle ? bundle->name : "miss";
  }

  /// Runs `work` in a process of its own.
  static pid_t spawn(llvm::function_ref<bool()> work) {
    pid_t child = fork();
    if (!child)
      _exit(work() ? 0 : 1);
    return child;
  }
  static int join(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  }
  static void limitFileSize(rlim_t bytes) {
    rlimit limit{bytes, bytes}, none{0, 0};
    setrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_CORE, &none);
  }

  fs::path root, folder;
};

} // namespace

TEST_F(CacheTest, GivesBackWhatWasStored) {
  EXPECT_EQ(loadName("a"), "miss");
  open().store("a", make("first"));
  EXPECT_EQ(loadName("a"), "first");
  EXPECT_EQ(loadName("b"), "miss");
}

TEST_F(CacheTest, KeysKeepTheirPartsApart) {
  EXPECT_EQ(Cache::makeKey({"ab", "c"}), Cache::makeKey({"ab", "c"}));
  EXPECT_NE(Cache::makeKey({"ab", "c"}), Cache::makeKey({"a", "bc"}));
}

TEST_F(CacheTest, MissesOnADamagedOrMisplacedEntryAndMendsIt) {
  open().store("a", make("first"));
  fs::copy_file(getEntry("a"), getEntry("b"));
  EXPECT_EQ(loadName("b"), "miss");
  std::fstream(getEntry("a")).seekp(50'000).put('x');
  EXPECT_EQ(loadName("a"), "miss");
  open().store("a", make("second"));
  EXPECT_EQ(loadName("a"), "second");
  fs::resize_file(getEntry("a"), 0);
  EXPECT_EQ(loadName("a"), "miss");
}

TEST_F(CacheTest, DropsTheLeastRecentlyUsedAndNothingForeign) {
  Cache cache = open(350'000);
  for (const char *key : {"a", "b", "c"})
    cache.store(key, make(key));
  std::ofstream(folder / "notes.txt") << "kept";
  // Older than any clock's tick.
  for (const char *key : {"a", "b", "c"}) {
    timespec times[] = {{key[0], 0}, {key[0], 0}};
    utimensat(AT_FDCWD, getEntry(key).c_str(), times, 0);
  }
  EXPECT_EQ(loadName("a"), "a");
  cache.store("d", make("d"));
  EXPECT_EQ(loadName("a") + loadName("b") + loadName("c") + loadName("d"),
            "amisscd");
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(CacheTest, CarriesOnWhereItCannotWrite) {
  std::ofstream(folder) << "a file is in the way";
  open().store("a", make("first"));
  EXPECT_EQ(loadName("a"), "miss");
}

TEST_F(CacheTest, KeepsTheOldEntryWhenTheDiskFillsUp) {
  open().store("a", make("first"));
  EXPECT_EQ(join(spawn([&] {
              signal(SIGXFSZ, SIG_IGN);
              limitFileSize(50'000);
              open().store("a", make("second"));
              return true;
            })),
            0);
  EXPECT_EQ(loadName("a"), "first");
}

TEST_F(CacheTest, KeepsTheOldEntryWhenAWriterIsKilled) {
  open().store("a", make("first"));
  int status = join(spawn([&] {
    limitFileSize(50'000);
    open().store("a", make("second"));
    return true;
  }));
  EXPECT_EQ(WTERMSIG(status), SIGXFSZ);
  EXPECT_EQ(loadName("a"), "first");
}

TEST_F(CacheTest, NeverGivesAWrongEntryToProcessesThatRace) {
  std::vector<pid_t> children;
  for (int process = 0; process < 6; ++process)
    children.push_back(spawn([&] {
      int hits = 0;
      for (int round = 0; round < 40; ++round) {
        std::string key = std::to_string((round + process) % 5);
        open(450'000).store(key, make(key));
        std::string name = loadName(key);
        if (name != key && name != "miss")
          return false;
        hits += name == key;
      }
      return hits > 0;
    }));
  for (pid_t child : children)
    EXPECT_EQ(join(child), 0);
}
