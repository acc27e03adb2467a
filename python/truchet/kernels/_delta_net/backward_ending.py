"""How the gradients of all four models end: through the norms and the gates' activations."""

import truchet as tr
from truchet.kernels._delta_net.backward_problem import Gradients
from truchet.kernels._delta_net.batch import CHUNK, Place
from truchet.kernels._delta_net.gates import STRONGEST_DECAY
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._floats import LOG2E
from truchet.library import read_span, sigmoid, softplus

# The order of a chunk's terms of the parameters' gradients.
A_LOG = 0
DT_BIAS = 1
PARAMETERS = 2
SUMMED_SLOTS = 64
"""The slots whose terms are loaded at once."""


def remove_radial_part(dx: tr.Tile, x: tr.Tile, inverse_norms: tr.Tile | float) -> tr.Tile:
    """The gradient of rows `x` under the L2 norm, from one that took the norms for constants."""
    radial = (dx * x).sum(1) * inverse_norms * inverse_norms
    return dx - x * radial[:, None]


class Ending:
    """Stores the gates' gradients. Make it before the launches, which share its workspace.

    Each chunk leaves its term of the gradients of `a_log` and `dt_bias`, and a last launch adds
    those in a fixed order.
    """

    def __init__(self, problem: Problem, gradients: Gradients) -> None:
        self._problem = problem
        self._gradients = gradients
        self._width = problem.dk if problem.gates.is_per_channel else 1
        self.terms: tr.Tensor | None = None
        if gradients.a_log is not None or gradients.dt_bias is not None:
            shape = PARAMETERS, problem.gate_heads, problem.batch.slots, self._width
            self.terms = tr.workspace(tr.f32, *shape, zeroed=True)

    def store_beta(self, dbeta: tr.Tile, place: Place, head: tr.Int) -> None:
        """From the gradient of a chunk's beta after its sigmoid."""
        gates = self._problem.gates
        assert gates.b is not None
        if gates.beta_range:
            raw = tr.load(place.select(gates.b, head)).to(tr.f32)
            dbeta *= gates.beta_range * sigmoid(raw) * sigmoid(-raw)
        tr.copy(dbeta.to(self._gradients.b.dtype), place.select(self._gradients.b, head))

    def store_decay(
        self,
        dg: tr.Tile,
        place: Place,
        head: tr.Int,
        strip: tr.Int = 0,
        through: tr.Tensor | None = None,
    ) -> None:
        """From the gradient of each token's natural log decay, after its activation.

        `dg` has a chunk's tokens, and with a decay by channel a strip of channels. Given a
        shared buffer to go `through`, TMA stores it.
        """
        gates = self._problem.gates
        assert gates.g is not None and self._gradients.g is not None
        width = dg.shape[1] if gates.is_per_channel else 1
        if gates.activate:
            dg = self._pass_activation(dg, place, head, width, strip)
        dg = dg.to(self._gradients.g.dtype)
        if through is not None:
            through[:] = dg
        target = place.select(self._gradients.g, head, width, strip)
        tr.copy(dg if through is None else through, target)

    def _pass_activation(
        self, dg: tr.Tile, place: Place, head: tr.Int, width: int, strip: tr.Int
    ) -> tr.Tile:
        gates = self._problem.gates
        assert gates.g is not None
        raw = tr.load(place.select(gates.g, head, width, strip)).to(tr.f32)
        if gates.dt_bias is not None:
            raw += tr.load(gates.select_bias(gates.dt_bias, head, width, strip)).to(tr.f32)
        rate = 1.0 if gates.a_log is None else tr.exp(tr.load(gates.a_log[head]).to(tr.f32))
        counts = tr.coords(dg)[0] < place.count_tokens()
        if gates.lower_bound is None:
            g = -rate * softplus(raw)
            counts = counts & (g * LOG2E > STRONGEST_DECAY)
            draw = tr.where(counts, dg * -rate * sigmoid(raw), 0)
            da_log = dg * g
        else:
            slope = gates.lower_bound * rate * sigmoid(rate * raw) * sigmoid(-rate * raw)
            draw = tr.where(counts, dg * slope, 0)
            da_log = draw * raw
        if self.terms is not None:
            terms = self.terms[:, head, place.slot].tiled(width)
            # An infinite raw gate has no slope, and adds nothing.
            tr.copy(tr.where(draw != 0, da_log, 0).sum(0), terms[A_LOG, strip])
            tr.copy(draw.sum(0), terms[DT_BIAS, strip])
        return draw

    def sum_parameters(self) -> None:
        """A launch, with a CTA for each head of the gates."""
        assert self.terms is not None
        gradients = self._gradients
        head = tr.grid(self._problem.gate_heads)
        terms = self.terms[:, head].tiled(SUMMED_SLOTS, self._width)

        def add_up(parameter: int) -> tr.Tile:
            sums = tr.zeros((SUMMED_SLOTS, self._width))
            for n in range(terms.grid[1]):
                sums += tr.load(terms[parameter, n, 0])
            return sums.sum(0)

        with tr.role("sum", warps=8):
            if gradients.a_log is not None:
                gradients.a_log[head] = add_up(A_LOG).sum().to(gradients.a_log.dtype)
            if gradients.dt_bias is not None:
                sums = add_up(DT_BIAS) if self._problem.gates.is_per_channel else add_up(DT_BIAS)[0]
                bias = self._problem.gates.select_bias(gradients.dt_bias, head, self._width)
                tr.copy(sums.to(bias.dtype), bias)


def clear_padding(problem: Problem, gradients: Gradients) -> None:
    """A launch that zeroes the rows before and after the sequences of a packed batch.

    A CTA has 64 rows. It zeroes them all or none, since later launches write those of sequences.
    """
    batch = problem.batch
    assert batch.cu_seqlens is not None
    n = tr.grid(batch.chunks)
    by_token = (gradients.q, gradients.k, gradients.v, gradients.g, gradients.b, gradients.w)
    with tr.role("clear", warps=4):
        tr.launch_dependents()
        first, _ = read_span(batch.cu_seqlens, 0, batch.tokens)
        last, length = read_span(batch.cu_seqlens, batch.sequences - 1, batch.tokens)
        if n * CHUNK < first or tr.min((n + 1) * CHUNK, batch.tokens) > last + length:
            for x in by_token:
                if x is None:
                    continue
                for head in range(x.shape[2]):
                    if len(x.shape) == 3:
                        x[0, :, head].tiled(CHUNK)[n] = 0
                    else:
                        tiles = x[0, :, head].tiled(CHUNK, CHUNK)
                        for strip in range(tiles.grid[1]):
                            tiles[n, strip] = 0
