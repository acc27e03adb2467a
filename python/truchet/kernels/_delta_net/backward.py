"""The backward pass. It takes only the forward pass's inputs, and computes the rest again.

The chunks are prepared as before. Two scans then leave each chunk's state and its gradient, after
which all chunks make their gradients at once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import truchet as tr
from truchet.kernels._delta_net import backward_by_channel, backward_by_token
from truchet.kernels._delta_net.backward_ending import Ending, clear_padding
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.backward_scans import Scans
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.prepare import prepare
from truchet.kernels._delta_net.prepared import Prepared
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.split import Split
from truchet.kernels._targets import TARGETS

EXAMPLE = {
    **dict.fromkeys(("q", "dq", "dk"), "bf16[1,100,1,128]"),
    **dict.fromkeys(("v", "do", "dv"), "bf16[1,100,2,128]"),
    **dict.fromkeys(("dg", "db"), "f32[1,100,2]"),
    "k": "bf16[1,100,1,128]=0.08",
    "g": "f32[1,100,2]=-0.1",
    "b": "f32[1,100,2]=0.5",
    "scale": "f32:0.09",
}


@tr.kernel(
    static={name: [-1] for name in ("q", "k", "v", "do", "dq", "dk", "dv")},
    example=EXAMPLE,
    targets=TARGETS,
    dependent_launch=True,
)
def delta_net_backward(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    do: tr.Tensor,
    dq: tr.Tensor,
    dk: tr.Tensor,
    dv: tr.Tensor,
    scale: float,
    g: tr.Tensor | None,
    dg: tr.Tensor | None,
    b: tr.Tensor,
    db: tr.Tensor,
    w: tr.Tensor | None = None,
    dw: tr.Tensor | None = None,
    initial: tr.Tensor | None = None,
    dinitial: tr.Tensor | None = None,
    dfinal: tr.Tensor | None = None,
    cu: tr.Tensor | None = None,
    a_log: tr.Tensor | None = None,
    da_log: tr.Tensor | None = None,
    dt_bias: tr.Tensor | None = None,
    ddt_bias: tr.Tensor | None = None,
    segment_chunks: int | None = None,
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    columns: int = 128,
) -> None:
    """The gradients of `delta_net`'s inputs, from `do` and `dfinal`

    Each gradient is like the tensor that it is named after. Rows in no sequence get zeros. A CTA
    of the scans carries at most so many `columns` of a state, through at most `segment_chunks`
    chunks.
    """
    assert columns in (64, 128), "columns must be 64 or 128"
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    problem = Problem(q, k, v, do, initial, None, scale, normalize, gates, Batch(q, cu))
    problem.check()
    gradients = Gradients(
        o=do,
        final=dfinal,
        q=dq,
        k=dk,
        v=dv,
        g=dg,
        b=db,
        w=dw,
        initial=dinitial,
        a_log=da_log,
        dt_bias=ddt_bias,
    )
    gradients.check(problem)
    prepared = Prepared(problem, keeps_beta=True)
    scanned = Scanned(problem, gradients)
    ending = Ending(problem, gradients)
    differentiate = backward_by_token.differentiate
    if gates.is_per_channel:
        differentiate = backward_by_channel.differentiate

    scans = problem, gradients
    splitting: list[Callable[[], None]] = []
    if segment_chunks is not None:
        split = Split(problem, prepared, segment_chunks)
        scans = split.find_entries(), replace(gradients, final=split.find_exit_gradients(dfinal))
        splitting = split.launches

    def scan() -> None:
        Scans(*scans, prepared, scanned, columns).run()

    launches: list[Callable[[], None]] = [
        partial(prepare, problem, prepared),
        *splitting,
        scan,
        partial(differentiate, problem, gradients, scanned, ending),
    ]
    if cu is not None:
        launches.insert(0, partial(clear_padding, problem, gradients))
    if ending.terms is not None:
        launches.append(ending.sum_parameters)
    tr.launches(*launches)
