// CUTLASS's Blackwell GEMM on pairs of CTAs, which steal work by cluster launch
// control: d[M,N] = a[M,K] @ b[N,K].T in bf16.

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cutlass;
using namespace cutlass::gemm;
using cute::_1, cute::_2, cute::_64, cute::_256;
using layout::ColumnMajor, layout::RowMajor;

using TileShape = cute::Shape<_256, _256, _64>;
using ClusterShape = cute::Shape<_2, _1, _1>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm100, arch::OpClassTensorOp, TileShape, ClusterShape,
    epilogue::collective::EpilogueTileAuto, float, float, void, RowMajor, 8,
    bfloat16_t, RowMajor, 8, epilogue::TmaWarpSpecialized2Sm>::CollectiveOp;
using Mainloop = collective::CollectiveBuilder<
    arch::Sm100, arch::OpClassTensorOp, bfloat16_t, RowMajor, 8, bfloat16_t,
    ColumnMajor, 8, float, TileShape, ClusterShape,
    collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    KernelTmaWarpSpecialized2SmSm100>::CollectiveOp;
using Gemm = device::GemmUniversalAdapter<
    kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>>;

/// Returns a cutlass::Status.
extern "C" int multiply(const bfloat16_t *a, const bfloat16_t *b, bfloat16_t *d,
                        int m, int n, int k, int sms) {
  Gemm::Arguments arguments{GemmUniversalMode::kGemm,
                            {m, n, k},
                            {a, {k, {}, 0}, b, {k, {}, 0}},
                            {{}, nullptr, {}, d, {n, {}, 0}},
                            {0, sms}};
  Status status = Gemm::can_implement(arguments);
  return int(status == Status::kSuccess ? Gemm().run(arguments) : status);
}
