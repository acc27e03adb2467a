// Faults that real kernels shipped with. Each kernel is correct if `fault` is
// 0. A comment names the lines that a report must point to.

#include "hopper.cuh"

#include <cuda_fp16.h>

/// `in` holds ones, in 64 rows of 1024.
#define KERNEL(name, ...)                                                      \
  extern "C" __global__ void __VA_ARGS__ name(const __half *in, float *out,    \
                                              int fault, int trips)
#define T int(threadIdx.x)

struct alignas(128) Tile {
  __half values[64 * 16];
};

/// A ring of tiles that warp 8 fills by TMA.
template <int Stages>
struct Ring {
  __device__ void setUp(int consumers) {
    for (int stage = 0; T == 0 && stage < Stages; ++stage) {
      INIT(full + stage, 1);
      INIT(empty + stage, consumers);
    }
    __syncthreads();
  }
  __device__ void produce(const __half *in, int trip) {
    int stage = trip % Stages;
    WAIT(empty + stage, trip / Stages + 1);    // producerWait
    ARRIVE_EXPECT(full + stage, sizeof(Tile)); // producerArrive
    LOAD(tiles + stage, in + 1024 * trip, sizeof(Tile), full + stage); // refill
  }
  /// Returns whether the thread is a consumer.
  __device__ bool start(const __half *in, int trips, int consumers) {
    setUp(consumers);
    for (int trip = 0; T == 256 && trip < trips; ++trip)
      produce(in, trip);
    return T < 256;
  }

  Tile tiles[Stages];
  uint64_t full[Stages], empty[Stages];
};

static __device__ void fill(Tile &tile, int threads) {
  for (int i = T % threads; i < 1024; i += threads)
    tile.values[i] = 1; // fill
}

KERNEL(storeThenMma) {
  __shared__ Tile tile;
  float d[4] = {};
  fill(tile, 128);
  if (!fault)
    FENCE_PROXY();
  __syncthreads();
  MMA_FENCE();
  MMA(d, &tile, &tile); // storeThenMma
  MMA_COMMIT();
  MMA_WAIT(0);
  PIN(d);
  out[T] = d[0];
}

KERNEL(fenceInLoop) {
  __shared__ alignas(16) float state[128];
  state[T] = 0; // zeroState
  if (!fault)
    FENCE_PROXY();
  for (int trip = 0; trip < trips; ++trip) {
    state[T] += float(in[trip]);
    FENCE_PROXY();
  }
  __syncthreads();
  if (T == 0) {
    STORE(out, state, sizeof state); // fenceInLoop
    WAIT_STORES(0);
  }
}

KERNEL(readThenRefill) {
  __shared__ Ring<2> ring;
  if (!ring.start(in, trips, 256))
    return;
  float sum = 0;
  for (int trip = 0; trip < trips; ++trip) {
    WAIT(ring.full + trip % 2, trip / 2);
    sum += float(ring.tiles[trip % 2].values[T]); // readThenRefill
    if (!fault)
      FENCE_PROXY();
    ARRIVE(ring.empty + trip % 2);
  }
  out[T] = sum;
}

/// Two warpgroups arrive; `fault` is the count instead.
KERNEL(arrivalCount) {
  __shared__ Ring<2> ring;
  if (!ring.start(in, trips, fault ? fault : 2))
    return;
  float sum = 0;
  for (int trip = 0; trip < trips; ++trip) {
    WAIT(ring.full + trip % 2, trip / 2);
    sum += float(ring.tiles[trip % 2].values[T]);
    FENCE_PROXY();
    SYNC(1 + T / 128, 128);
    if (T % 128 == 0)
      ARRIVE(ring.empty + trip % 2); // arrivalCount
  }
  out[T] = sum;
}

KERNEL(bytesWithoutArrival) {
  __shared__ Ring<1> ring;
  ring.setUp(1);
  if (T == 0) {
    EXPECT(ring.full, sizeof(Tile));
    if (!fault)
      ARRIVE(ring.full);
    LOAD(ring.tiles, in, sizeof(Tile), ring.full);
  }
  WAIT(ring.full, 0); // bytesWithoutArrival
  out[T] = ring.tiles[0].values[T];
}

/// The box has 16 rows of 64, of which the tensor holds 8.
extern "C" __global__ void bytesOfBox(const __grid_constant__ CUtensorMap in,
                                      float *out, int fault, int trips) {
  __shared__ Ring<1> ring;
  ring.setUp(1);
  float sum = 0;
  for (int trip = 0; trip < trips; ++trip) {
    if (T == 0) {
      ARRIVE_EXPECT(ring.full, fault ? 1024 : 2048);     // expectBox
      LOAD_BOX(ring.tiles, in, 64 * trip, 0, ring.full); // bytesOfBox
    }
    WAIT(ring.full, trip);
    sum += float(ring.tiles[0].values[T]);
    FENCE_PROXY();
    __syncthreads();
  }
  out[T] = sum;
}

KERNEL(phaseRestarts) {
  __shared__ Ring<2> ring;
  ring.setUp(256);
  float sum = 0;
  for (int tile = 0; tile < 2; ++tile)
    for (int k = 0; k < trips; ++k) {
      int trip = fault ? k : tile * trips + k;
      if (T == 256)
        ring.produce(in, trip);
      if (T >= 256)
        continue;
      WAIT(ring.full + trip % 2, trip / 2);         // phaseRestarts
      sum += float(ring.tiles[trip % 2].values[T]); // readStale
      FENCE_PROXY();
      ARRIVE(ring.empty + trip % 2); // releaseStale
    }
  out[T] = sum;
}

/// The operands have three stages, but one barrier says that an MMA is done.
KERNEL(ringParityOnOneBarrier) {
  __shared__ Ring<3> ring;
  ring.setUp(1);
  uint64_t *done = ring.empty;
  float d[4] = {};
  for (int trip = 0; trip < trips; ++trip) {
    Tile *tile = ring.tiles + trip % 3;
    if (T == 128) {
      ARRIVE_EXPECT(ring.full + trip % 3, sizeof(Tile));
      LOAD(tile, in, sizeof(Tile), ring.full + trip % 3); // loadEarly
      WAIT(done, fault ? trip / 3 : trip); // ringParityOnOneBarrier
    } else if (T < 128) {
      WAIT(ring.full + trip % 3, trip / 3);
      MMA_FENCE();
      MMA(d, tile, tile);
      MMA_COMMIT();
      MMA_WAIT(0);
      if (T == 0)
        ARRIVE(done); // mmaDone
    }
  }
  PIN(d);
  out[T] = d[0];
}

/// Only warp 0 reads the stage, but all of them wait for it.
KERNEL(missedPhase) {
  __shared__ Ring<1> ring;
  if (!ring.start(in, trips, 32))
    return;
  float sum = 0;
  for (int trip = 0; trip < trips; ++trip) {
    WAIT(ring.full, trip); // missedPhase
    sum += T < 32 ? float(ring.tiles[0].values[T]) : 0;
    FENCE_PROXY();
    if (!fault)
      SYNC(1, 256);
    if (T < 32)
      ARRIVE(ring.empty);
  }
  out[T] = sum;
}

/// Every other tile is empty.
KERNEL(barrierEnteredTwice) {
  for (int tile = 0; tile < trips; ++tile) {
    if (T < 128 && tile % 2 == 0 && fault)
      SIGNAL(1, 160); // arriveEarly
    else
      SYNC(1, 160); // barrierEnteredTwice
  }
  out[T] = trips;
}

KERNEL(oneLanePublishes) {
  __shared__ float values[32];
  __shared__ uint64_t ready;
  if (T == 0)
    INIT(&ready, 1);
  __syncthreads();
  if (T < 32) {
    values[T] = in[T]; // storeByLane
    FENCE_PROXY();
    if (!fault)
      __syncwarp();
    if (T == 0)
      ARRIVE(&ready);
  } else {
    WAIT(&ready, 0);
    out[T - 32] = values[T - 32]; // oneLanePublishes
  }
}

/// Fault 1 does not wait at all, and fault 2 leaves the latest group pending.
KERNEL(releaseDuringMma) {
  __shared__ Ring<2> ring;
  if (!ring.start(in, trips, 256))
    return;
  float d[4] = {};
  MMA_FENCE();
  for (int trip = 0; trip < trips; ++trip) {
    WAIT(ring.full + trip % 2, trip / 2);
    MMA(d, ring.tiles + trip % 2, ring.tiles + trip % 2); // releaseDuringMma
    if (fault != 1)
      MMA_COMMIT();
    if (fault)
      MMA_WAIT(1);
    else
      MMA_WAIT(0);
    ARRIVE(ring.empty + trip % 2);
  }
  MMA_COMMIT();
  MMA_WAIT(0);
  PIN(d);
  out[T] = d[0];
}

KERNEL(otherWarpgroupsMma) {
  __shared__ Tile tile;
  float d[4] = {};
  for (int trip = 0; trip < trips; ++trip) {
    fill(tile, 256);
    FENCE_PROXY();
    __syncthreads();
    MMA_FENCE();
    MMA(d, &tile, &tile); // otherWarpgroupsMma
    MMA_COMMIT();
    MMA_WAIT(0);
    if (!fault)
      __syncthreads();
  }
  PIN(d);
  out[T] = d[0];
}

KERNEL(operandRewritten) {
  __shared__ Tile tile;
  fill(tile, 128);
  FENCE_PROXY();
  __syncthreads();
  float d[4] = {};
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
    uint32_t a[2][4];
    for (int i = 0; i < 8; ++i)
      a[i / 4][i % 4] =
          ((const uint32_t *)in)[8 * trip + i]; // operandRewritten
    MMA_FENCE();
    MMA_FROM_REGISTERS(d, a[0], &tile);
    MMA_COMMIT();
    MMA_FROM_REGISTERS(d, a[1], &tile); // holdOperand
    MMA_COMMIT();
    if (fault)
      MMA_WAIT(1);
    else
      MMA_WAIT(0);
  }
  MMA_WAIT(0);
  PIN(d);
  out[T] = d[0];
}

KERNEL(storeSourceReused) {
  __shared__ alignas(16) float buffer[32];
  for (int trip = 0; trip < trips; ++trip) {
    buffer[T] = in[T]; // storeSourceReused
    FENCE_PROXY();
    __syncwarp();
    if (T == 0) {
      STORE(out + 32 * trip, buffer, sizeof buffer); // storeBuffer
      if (fault)
        WAIT_STORES(1);
      else
        WAIT_STORES(0);
    }
    __syncwarp();
  }
  WAIT_STORES(0);
}

/// Fault 1 lacks the cluster barrier at the end, and fault 2 that at the start.
KERNEL(peerHasLeft, __cluster_dims__(2)) {
  __shared__ uint64_t empty;
  if (T == 0)
    INIT(&empty, 1);
  if (fault != 2)
    CLUSTER_SYNC();
  if (T == 0)
    ARRIVE_IN(blockIdx.x ^ 1, &empty); // peerHasLeft
  __syncwarp();
  if (fault != 1)
    CLUSTER_SYNC();
  out[32 * blockIdx.x + T] = 1;
}

KERNEL(registersNeverFreed, __maxnreg__(128)) {
  if (T < 256) {
    PTX("setmaxnreg.inc.sync.aligned.u32 168;"); // registersNeverFreed
  } else if (!fault) {
    PTX("setmaxnreg.dec.sync.aligned.u32 88;");
  }
  __syncthreads();
  out[T] = 1;
}

/// The tensor is 8 rows of 64 with the 128-byte swizzle, and counts from 0.
extern "C" __global__ void
misalignedSwizzle(const __grid_constant__ CUtensorMap in, float *out, int fault,
                  int) {
  __shared__ alignas(1024) __half memory[1024];
  __shared__ uint64_t full;
  __half *tile = memory + (fault ? 64 : 512);
  if (T == 0) {
    INIT(&full, 1);
    ARRIVE_EXPECT(&full, 1024);
    LOAD_BOX(tile, in, 0, 0, &full); // misalignedSwizzle
  }
  __syncthreads();
  WAIT(&full, 0);
  out[T] = tile[T ^ T / 64 << 3];
}

/// A sequence starts at token 2^19, and `in` points 2^31 elements below it.
KERNEL(offsetWraps) {
  int token = trips << 19, stride = 4096 * trips;
  in -= int64_t(trips) << 31;
  int64_t offset =
      fault ? int(unsigned(token) * stride) : int64_t(token) * stride;
  out[T] = in[offset + T]; // offsetWraps
}

/// Only the first 8 of V's 16 rows are live, and P is zero for the others.
KERNEL(raggedTail) {
  __shared__ Tile v;
  if (T < 64 || !fault)
    v.values[T] = T < 64 ? in[T] : __half(0);
  FENCE_PROXY();
  __syncthreads();
  float d[4] = {};
  const uint32_t ones = *(const uint32_t *)in, p[4] = {ones, ones, 0, 0};
  MMA_FENCE();
  MMA_FROM_REGISTERS(d, p, &v); // multiplyTail
  MMA_COMMIT();
  MMA_WAIT(0);
  PIN(d);
  out[T] = d[0]; // raggedTail
}
