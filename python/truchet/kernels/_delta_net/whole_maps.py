"""The map of each whole sequence, with which ranks that share a sequence find their states."""

from functools import partial

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.prepare import prepare
from truchet.kernels._delta_net.prepared import Prepared
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.split import Split
from truchet.kernels._targets import TARGETS

EXAMPLE = {
    **dict.fromkeys(("q", "v"), "bf16[1,200,1,128]"),
    **dict.fromkeys(("transitions", "sums"), "f32[1,1,128,128]"),
    "k": "bf16[1,200,1,128]=0.08",
    "g": "f32[1,200,1]=-0.1",
    "b": "f32[1,200,1]=0.5",
    "scale": "f32:0.09",
    "segment_chunks": "i32:2",
}


@tr.kernel(
    static={name: [-1] for name in "qkv"}, example=EXAMPLE, targets=TARGETS, dependent_launch=True
)
def delta_net_maps(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    transitions: tr.Tensor,
    sums: tr.Tensor,
    scale: float,
    segment_chunks: int,
    g: tr.Tensor | None,
    b: tr.Tensor,
    w: tr.Tensor | None = None,
    cu: tr.Tensor | None = None,
    a_log: tr.Tensor | None = None,
    dt_bias: tr.Tensor | None = None,
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    of_gradient: bool = False,
) -> None:
    """final = transitions @ initial + sums, for any initial state of `delta_net`

    With `of_gradient`, `v` is the output's gradient, and dinitial = transitions @ dfinal + sums.
    `transitions` is [N,HV,K,K] and `sums` [N,HV,K,V], in f32.
    """
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    problem = Problem(q, k, v, v, None, sums, scale, normalize, gates, Batch(q, cu))
    problem.check()
    tr.require_shape(transitions, (*sums.shape[:3], problem.key_channels))
    prepared = Prepared(problem)
    split = Split(problem, prepared, segment_chunks)
    split.compose(transitions, sums, of_gradient=of_gradient)
    tr.launches(partial(prepare, problem, prepared), *split.launches)
