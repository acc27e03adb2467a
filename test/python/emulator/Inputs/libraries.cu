// Cooperative groups, libcu++ and CUB.

#include "device.cuh"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>
#include <cuda/semaphore>

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

/// Gives the CTA 768 numbers of its own that count from 0.
static __device__ int *count(int *data, int t) {
  data += 1024 * blockIdx.x;
  for (int i = t; i < 8 * numThreads; i += numThreads)
    data[i] = i;
  ptx::fence_proxy_async();
  __syncthreads();
  return data;
}

CASE(groups) {
  cg::thread_block block = cg::this_thread_block();
  auto tile = cg::tiled_partition<8>(block);
  assert(cg::reduce(tile, 0.5f * t, cg::plus<float>()) == t / 8 * 32 + 14);
  assert(cg::inclusive_scan(tile, 1) == t % 8 + 1);
  assert(tile.ballot(t & 1) == 0xAA && tile.meta_group_rank() == t / 8);
  auto warp = cg::tiled_partition<32>(block);
  cg::coalesced_group third = cg::labeled_partition(warp, t % 32 % 3);
  assert(third.shfl(t % 32, 1) == t % 32 % 3 + 3);
  assert(cg::reduce(third, 1, cg::plus<int>()) == third.size());
  if (t % 3 == 0) {
    cg::coalesced_group active = cg::coalesced_threads();
    assert(cg::exclusive_scan(active, 1) == active.thread_rank());
  }
  __shared__ int values[numThreads];
  values[t] = t;
  tile.sync();
  assert(values[t ^ 7] == (t ^ 7));
  block.sync();
  assert(values[95 - t] == 95 - t);
  assert(cg::this_grid().thread_rank() == blockIdx.x * numThreads + t);
}

CASE(largeGroups) {
  cg::grid_group grid = cg::this_grid();
  data[grid.thread_rank()] = t;
  grid.sync();
  assert(data[grid.size() - 1 - grid.thread_rank()] == 95 - t);
  auto pair = cg::tiled_partition<64>(cg::this_thread_block());
  if (t >= 64)
    return;
  __shared__ int values[64];
  values[t] = t;
  pair.sync();
  assert(values[63 - t] == 63 - t);
}

CASE(groupCopy) {
  __shared__ alignas(16) int values[2 * numThreads];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, values, count(data, t), sizeof values);
  cg::wait(block);
  assert(values[191 - t] == 191 - t);
}

CASE(barrier) {
  __shared__ Barrier barrier;
  __shared__ alignas(16) int values[numThreads];
  if (t == 0)
    init(&barrier, numThreads);
  data = count(data, t);
  for (int round = 0; round < 3; ++round) {
    values[t] = t + round;
    barrier.wait(barrier.arrive());
    assert(values[95 - t] == 95 - t + round);
    barrier.arrive_and_wait();
  }
  cuda::memcpy_async(values + t, data + 2 * t, sizeof(int), barrier);
  barrier.arrive_and_wait();
  assert(values[95 - t] == 190 - 2 * t);
  ptx::fence_proxy_async();
  barrier.arrive_and_wait();
  cuda::memcpy_async(cg::this_thread_block(), values, data,
                     cuda::aligned_size_t<16>(sizeof values), barrier);
  barrier.arrive_and_wait();
  assert(values[95 - t] == 95 - t);
}

CASE(threadPipeline) {
  __shared__ int stages[2][numThreads];
  data = count(data, t);
  auto pipeline = cuda::make_pipeline();
  for (int step = 0, fetched = 0; step < 5; ++step) {
    for (; fetched < 5 && fetched < step + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(&stages[fetched % 2][t],
                         data + fetched * numThreads + t, sizeof(int),
                         pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    assert(stages[step % 2][t] == step * numThreads + t);
    pipeline.consumer_release();
  }
}

CASE(blockPipeline) {
  __shared__ int stages[2][numThreads];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  data = count(data, t);
  cg::thread_block block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int step = 0, fetched = 0; step < 5; ++step) {
    for (; fetched < 5 && fetched < step + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2],
                         data + fetched * numThreads, sizeof stages[0],
                         pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    assert(stages[step % 2][95 - t] == step * numThreads + 95 - t);
    pipeline.consumer_release();
  }
}

CASE(atomicReferences) {
  using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  int cta = blockIdx.x;
  if (t == 0) {
    if (cta)
      Flag(data[cta - 1]).wait(0, cuda::memory_order_acquire);
    assert(data[8]++ == cta);
    Flag(data[cta]).store(1, cuda::memory_order_release);
  }
  __shared__ cuda::atomic<float, cuda::thread_scope_block> most;
  __shared__ cuda::atomic<uint8_t, cuda::thread_scope_block> byte;
  if (t == 0)
    most = byte = 0;
  __syncthreads();
  most.fetch_max(t);
  byte.fetch_add(3, cuda::memory_order_relaxed);
  __syncthreads();
  assert(most.load() == 95 && byte.load() == 32);
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> mutex(1);

CASE(semaphore) {
  if (t % 24)
    return;
  mutex.acquire();
  assert(++data[0] <= 4 * numCtas);
  mutex.release();
}

CASE(bulkCopies) {
  __shared__ uint64_t full;
  __shared__ alignas(16) int values[numThreads];
  if (t == 0)
    ptx::mbarrier_init(&full, 1);
  data = count(data, t);
  if (t == 0) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta,
                                   ptx::space_shared, &full, sizeof values);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, values, data,
                       sizeof values, &full);
  }
  while (!ptx::mbarrier_try_wait_parity(&full, 0))
    continue;
  values[t] *= 3;
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  if (t == 0) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, data + 800, values,
                       sizeof values);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
  __syncthreads();
  assert(data[800 + t] == 3 * t);
}

CASE(clusters, __cluster_dims__(2)) {
  __shared__ int values[numThreads], total;
  cg::cluster_group cluster = cg::this_cluster();
  int peer = cluster.block_rank() ^ 1;
  values[t] = 100 * blockIdx.x + t;
  if (t == 0)
    total = 0;
  cluster.sync();
  int *remote = cluster.map_shared_rank(values, peer);
  assert(remote[t] == 100 * (blockIdx.x ^ 1) + t);
  assert(cluster.query_shared_rank(remote) == peer &&
         __isClusterShared(remote));
  atomicAdd(cluster.map_shared_rank(&total, 0), 1);
  cluster.barrier_wait(cluster.barrier_arrive());
  assert(total == peer * 2 * numThreads);
}

CASE(blockAlgorithms) {
  using Reduce = cub::BlockReduce<float, numThreads>;
  using Scan = cub::BlockScan<int, numThreads>;
  using Sort = cub::BlockRadixSort<unsigned, numThreads, 2>;
  __shared__ union {
    Reduce::TempStorage reduce;
    Scan::TempStorage scan;
    Sort::TempStorage sort;
  } storage;
  float total = Reduce(storage.reduce).Sum(t);
  assert(t || total == 4560);
  __syncthreads();
  int before;
  Scan(storage.scan).ExclusiveSum(t, before);
  assert(before == t * (t - 1) / 2);
  __syncthreads();
  unsigned keys[2] = {2 * t * 77u % 192, (2 * t + 1) * 77u % 192};
  Sort(storage.sort).Sort(keys, 0, 8);
  assert(keys[0] == 2 * t && keys[1] == 2 * t + 1);
}
