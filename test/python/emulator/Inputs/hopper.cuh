// Thin wrappers of Hopper's instructions. They are macros, so that the line of
// an instruction is the line of its use.

#include <cstdint>
#include <cuda.h>

#define SHARED(pointer) uint32_t(__cvta_generic_to_shared(pointer))
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

#define INIT(barrier, count)                                                   \
  PTX("mbarrier.init.shared.b64 [%0], %1; "                                    \
      "fence.mbarrier_init.release.cluster;",                                  \
      "r"(SHARED(barrier)), "r"(count))
#define ARRIVE(barrier)                                                        \
  PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(SHARED(barrier)))
#define ARRIVE_IN(rank, barrier)                                               \
  PTX("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"                     \
      "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; }",         \
      "r"(SHARED(barrier)), "r"(rank))
#define EXPECT(barrier, bytes)                                                 \
  PTX("mbarrier.expect_tx.shared.b64 [%0], %1;", "r"(SHARED(barrier)),         \
      "r"(int(bytes)))
#define ARRIVE_EXPECT(barrier, bytes)                                          \
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;",                     \
      "r"(SHARED(barrier)), "r"(int(bytes)))
#define WAIT(barrier, parity)                                                  \
  PTX("{ .reg .pred p; SPIN: "                                                 \
      "mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p "  \
      "bra SPIN; }",                                                           \
      "r"(SHARED(barrier)), "r"((parity) & 1))

#define SYNC(number, threads) PTX("bar.sync %0, %1;", "r"(number), "r"(threads))
#define SIGNAL(number, threads)                                                \
  PTX("bar.arrive %0, %1;", "r"(number), "r"(threads))
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;")
#define FENCE_PROXY() PTX("fence.proxy.async.shared::cta;")

#define LOAD(to, from, bytes, barrier)                                         \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "     \
      "[%0], [%1], %2, [%3];",                                                 \
      "r"(SHARED(to)), "l"(from), "r"(int(bytes)), "r"(SHARED(barrier)))
#define LOAD_BOX(to, map, x, y, barrier)                                       \
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::" \
      "bytes [%0], [%1, {%2, %3}], [%4];",                                     \
      "r"(SHARED(to)), "l"(&map), "r"(x), "r"(y), "r"(SHARED(barrier)))
#define STORE(to, from, bytes)                                                 \
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; "           \
      "cp.async.bulk.commit_group;",                                           \
      "l"(to), "r"(SHARED(from)), "r"(int(bytes)))
#define WAIT_STORES(pending)                                                   \
  PTX("cp.async.bulk.wait_group.read %0;", "n"(pending))

/// Of rows of 16 halves, in unswizzled blocks of 8 x 8.
#define DESCRIBE(tile) (SHARED(tile) >> 4 | 8ull << 16 | 16ull << 32)
#define MMA_FENCE() PTX("wgmma.fence.sync.aligned;")
#define MMA_COMMIT() PTX("wgmma.commit_group.sync.aligned;")
#define MMA_TEXT(a, rest)                                                      \
  "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, " a     \
  ", %4, 1, 1, 1, " rest ";"
#define SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
/// d[64, 8] += a[64, 16] @ b[8, 16].T
#define MMA(d, a, b)                                                           \
  asm volatile(MMA_TEXT("%5", "0, 0")                                          \
               : SUMS(d)                                                       \
               : "l"(DESCRIBE(b)), "l"(DESCRIBE(a))                            \
               : "memory")
#define MMA_FROM_REGISTERS(d, a, b)                                            \
  asm volatile(MMA_TEXT("{%5, %6, %7, %8}", "0")                               \
               : SUMS(d)                                                       \
               : "l"(DESCRIBE(b)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])  \
               : "memory")
#define MMA_WAIT(pending) PTX("wgmma.wait_group.sync.aligned %0;", "n"(pending))
/// Keeps the compiler from reading an accumulator any earlier.
#define PIN(d) asm volatile("" : SUMS(d)::"memory")
