// CUDA's built-in functions and variables.

#include "device.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

static __device__ __noinline__ int sum(const int *values, int count) {
  int total = 0;
  for (int i = 0; i < count; ++i)
    total += values[i];
  return total;
}

__constant__ int constants[3] = {1, 2, 3};

CASE(genericAddresses) {
  __shared__ int fixed[numThreads];
  extern __shared__ int dynamic[];
  int local[3] = {t, t, t}, *global = data + 3 * (blockIdx.x * numThreads + t);
  fixed[t] = 10;
  dynamic[t] = 20;
  global[1] = 5;
  __syncthreads();
  const int *all[] = {fixed, dynamic + 7, local, global, constants};
  const int expected[] = {30, 60, 3 * t, 5, 6}, *chosen = all[t % 5];
  assert(sum(chosen, 3) == expected[t % 5]);
  assert(bool(__isShared(chosen)) == (t % 5 < 2));
  assert(bool(__isLocal(chosen)) == (t % 5 == 2));
  assert(bool(__isConstant(chosen)) == (t % 5 == 4));
  assert(t % 5 == 4 || bool(__isGlobal(chosen)) == (t % 5 == 3));
  assert(__cvta_shared_to_generic(__cvta_generic_to_shared(fixed)) == fixed);
}

CASE(cacheHints) {
  int4 *mine = reinterpret_cast<int4 *>(data) + blockIdx.x * numThreads + t;
  __stcs(mine, {t, 1, 2, 3});
  __stwt(&mine->y, __ldcg(mine).x + __ldlu(&mine->w));
  __stcg(&mine->z, __ldg(data + 4000));
  assert(__ldcv(&mine->y) == t + 3 && __ldca(&mine->z) == 0);
  long long start = clock64();
  __nanosleep(10);
  assert(clock64() > start && warpSize == 32);
}

CASE(warpFunctions) {
  int lane = t % 32;
  assert(__shfl_sync(allLanes, t, 3, 8) == t / 8 * 8 + 3);
  assert(__shfl_up_sync(allLanes, 0.5 * t, 2) == 0.5 * (lane < 2 ? t : t - 2));
  assert(__shfl_xor_sync(allLanes, 1ll << lane << 9, 1) == 512ll << (lane ^ 1));
  assert(__reduce_add_sync(allLanes, lane) == 496);
  assert(__match_any_sync(allLanes, lane / 4) == 15u << lane / 4 * 4);
  unsigned odd = __ballot_sync(allLanes, t & 1);
  if (t & 1)
    assert(__all_sync(odd, t & 1) && __reduce_max_sync(odd, lane) == 31);
  else
    assert(!__any_sync(~odd, t & 1) && __activemask() >> lane & 1);
  __syncwarp();
  assert(__syncthreads_count(t < 40) == 40 && __syncthreads_or(t == 95));
  assert(!__syncthreads_and(t));
}

CASE(integerFunctions) {
  unsigned x = hide(0x80F01234u);
  assert(__popc(x) == 10 && __clz(x >> 5) == 5 && __ffs(x) == 3);
  assert(__brev(x) == 0x2C480F01 && __byte_perm(x, 0, 0x0123) == 0x3412F080);
  assert(__funnelshift_l(x, x, 4) == 0x0F012348 && __fns(x, 0, 3) == 5);
  assert(__umulhi(x, 16) == 8 && __mul64hi(hide(-1ll << 62), 8) == -2);
  assert(__mul24(x, 2) == -0x1FDB98 && __umul24(x, 2) == 0x1E02468);
  assert(__sad(hide(-3), 4, 1) == 8 && __hadd(hide(7), 8) == 7);
  assert(__dp4a(int(x), 0x01010101, 0) == 0x46 - 16 - 128);
  assert(__dp2a_lo(x, 0x0102u, 1u) == 2 * 0x1234 + 0x80F0 + 1);
  assert(__vaddus4(x, x) == 0xFFFF2468 && __vsub2(x, 0x11235) == 0x80EFFFFF);
  assert(__vabsdiffu4(x, 0x20202020) == 0x60D00E14 && __vsadu4(x, 0) == 0x1B6);
  assert(__vcmpgts4(x, 0) == 0xFFFF && __vmaxs2(x, 0) == 0x1234);
  assert(__vavgu4(x, 0) == 0x4078091A && __vabsss2(x) == 0x7F101234);
  assert(__vimax3_s32_relu(x, -1, -2) == 0);
  assert(__viaddmin_s16x2(x, 0x10001, 0x100) == 0x80F10100);
}

CASE(floatFunctions) {
  float third = hide(1.0f) / 3, nan = hide(0.0f) / hide(0.0f);
  assert(__fadd_ru(third, 1) > __fadd_rd(third, 1));
  assert(__fmul_rz(third, 3) == 1 && __fdiv_rd(hide(1.0f), 3) < third);
  assert(__saturatef(nan) == 0 && fminf(nan, third) == third);
  assert(isnan(nan) && !isfinite(nan) && isinf(1 / hide(0.0)));
  assert(signbit(copysignf(third, -1)) && __float2int_ru(third) == 1);
  assert(__double2hiint(hide(1.0)) == 0x3FF00000 && llrintf(7.5f * third) == 2);
  assert(fabsf(__expf(third) - 1.3956124f) < 1e-6f);
  assert(fabsf(__powf(third, 2) * 9 - 1) < 1e-5f);
  assert(fabsf(__fdividef(__sinf(third), __cosf(third)) - 0.3462535f) < 1e-5f);
}

CASE(narrowFloats) {
  __half h = hide(1.5f);
  __half2 pair = __floats2half2_rn(t, -2);
  assert(float(h * h + h) == 3.75f && float(h / __half(0.5f)) == 3);
  assert(__low2float(__hfma2(pair, __half2half2(h), pair)) == 2.5f * t);
  assert(__high2float(__hgt2(pair, __lowhigh2highlow(pair))) == 0);
  assert(__hlt2_mask(pair, __half2half2(h)) == (t < 2 ? ~0u : 0xFFFF0000));
  assert(__hisnan(hsqrt(-h)) && __hisinf(-hexp(h * __half(9))) == -1);
  assert(fabsf(float(hlog(h)) - 0.4055f) < 1e-3f && __half2int_rn(h) == 2);
  assert(fabsf(float(hsin(h)) - 0.9975f) < 1e-3f && float(hfloor(h)) == 1);
  assert(__low2float(__shfl_xor_sync(allLanes, pair, 1)) == (t ^ 1));

  __nv_bfloat16 b = hide(2.5f);
  __nv_bfloat162 both = __floats2bfloat162_rn(t, -2);
  assert(float(b * b - b) == 3.75f && b > -b && float(__hmax(b, -b)) == 2.5f);
  assert(__high2float(__habs2(both) * __bfloat162bfloat162(b)) == 5);
  assert(__hbeq2(both, both) && fabsf(float(hexp(b)) - 12.18f) < 0.1f);
  assert(float(__nv_bfloat16(hide(257))) == 256 && int(b) == 2);

  assert(float(__nv_fp8_e4m3(hide(1000.0f))) == 448);
  assert(float(__nv_fp8_e5m2(h)) == 1.5f && float(__nv_fp8_e4m3(b)) == 2.5f);
  assert(float4(__nv_fp8x4_e4m3(float4{1, 2, hide(3.1f), 4})).z == 3);
}

struct Counters {
  int sum, least, most, swapped, bits;
  unsigned up, down;
  unsigned long long wide;
  float single;
  double twice;
  __half2 halves;
  __nv_bfloat16 brain;
  unsigned short narrow;
};

static __device__ void count(Counters &counters, int t) {
  atomicAdd(&counters.sum, t);
  atomicSub_block(&counters.sum, 1);
  atomicMin(&counters.least, -t);
  atomicMax_system(&counters.most, t);
  atomicOr(&counters.bits, 1 << t % 8);
  atomicInc(&counters.up, 9);
  atomicDec(&counters.down, 9);
  atomicAdd(&counters.wide, 1ull << 33);
  atomicAdd(&counters.single, 0.5f);
  atomicAdd(&counters.twice, 0.25);
  atomicAdd(&counters.halves, __floats2half2_rn(1, 2));
  atomicAdd(&counters.brain, __nv_bfloat16(1));
  for (int seen = 0, old;
       (old = atomicCAS(&counters.swapped, seen, seen + 2)) != seen;)
    seen = old;
  __syncthreads();
  assert(counters.sum == 4464 && counters.least == -95 && counters.most == 95);
  assert(counters.swapped == 192 && counters.bits == 255);
  assert(counters.up == 6 && counters.down == 4 &&
         counters.wide == 96ull << 33);
  assert(counters.single == 48 && counters.twice == 24);
  assert(__high2float(counters.halves) == 192 && float(counters.brain) == 96);
  __syncthreads();
  atomicCAS(&counters.narrow, 0, t + 1);
  __syncthreads();
  assert(counters.narrow >= 1 && counters.narrow <= numThreads);
}

CASE(atomics) {
  __shared__ Counters counters;
  if (t == 0)
    memset(&counters, 0, sizeof counters);
  __syncthreads();
  count(counters, t);
  count(reinterpret_cast<Counters *>(data)[blockIdx.x], t);
}

struct alignas(16) Wide {
  uint64_t low, high;
};

CASE(wideAtomics) {
  int *mine = data + 8 * (blockIdx.x * numThreads + t);
  auto *vector = reinterpret_cast<float4 *>(mine);
  atomicAdd(vector, {1, 2, 3, 4});
  assert(atomicAdd(vector, {1, 2, 3, 4}).z == 3 && vector->w == 8);
  auto *wide = reinterpret_cast<Wide *>(mine + 4);
  atomicExch(wide, Wide{1, 2});
  assert(atomicCAS(wide, Wide{1, 3}, Wide{5, 6}).high == 2);
  assert(atomicCAS(wide, Wide{1, 2}, Wide{7, 8}).low == 1 && wide->high == 8);
}

CASE(lastCtaSums) {
  __shared__ bool isLast;
  data[1 + blockIdx.x * numThreads + t] = 1;
  __threadfence();
  __syncthreads();
  if (t == 0) {
    isLast = atomicAdd(data, 1) == numCtas - 1;
    __threadfence();
  }
  __syncthreads();
  if (isLast)
    assert(sum(data + 1, numCtas * numThreads) == numCtas * numThreads);
}

CASE(spinLock) {
  if (t % 16)
    return;
  while (atomicCAS(data, 0, 1))
    continue;
  __threadfence();
  assert(++data[1] <= numCtas * numThreads / 16);
  __threadfence();
  atomicExch(data, 0);
}

template <typename In, typename Out, int M, int N, int K, typename Stored = In>
static __device__ void multiply(int t) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) Stored a[M][K], b[N][K];
  __shared__ alignas(32) Out c[M][N];
  for (int i = t; i < 32 * K; i += numThreads) {
    if (i < M * K)
      a[i / K][i % K] = i % 5 - 2;
    if (i < N * K)
      b[i / K][i % K] = i % 7 - 3;
  }
  __syncthreads();
  if (t < 32) {
    fragment<matrix_a, M, N, K, In, row_major> left;
    fragment<matrix_b, M, N, K, In, col_major> right;
    fragment<accumulator, M, N, K, Out> total;
    fill_fragment(total, Out(1));
    load_matrix_sync(left, a[0], K);
    load_matrix_sync(right, b[0], K);
    mma_sync(total, left, right, total);
    store_matrix_sync(c[0], total, N, mem_row_major);
  }
  __syncthreads();
  for (int i = t; i < M * N; i += numThreads) {
    float expected = 1;
    for (int k = 0; k < K; ++k)
      expected += float(a[i / N][k]) * float(b[i % N][k]);
    assert(float(c[i / N][i % N]) == expected);
  }
}

CASE(warpMatrices) {
  multiply<__half, float, 16, 16, 16>(t);
  multiply<__half, __half, 32, 8, 16>(t);
  multiply<__nv_bfloat16, float, 8, 32, 16>(t);
  multiply<signed char, int, 16, 16, 16>(t);
  multiply<nvcuda::wmma::precision::tf32, float, 16, 16, 8, float>(t);
  multiply<double, double, 8, 8, 4>(t);
}
