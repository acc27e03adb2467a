"""Makes a few tokens ready for the recurrence, in shared memory.

Every thread of the recurrence needs many channels of each token. Here the threads divide the
channels instead, so that each norm and activation is computed once, and the loads of all the tokens
are in flight together.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import Tokens
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem, StatePart
from truchet.library import find_head

STAGED = 4
"""The tokens that are made ready at once."""


class StagedTokens:
    """Each buffer has a row for each token, in f32. A gate that the model lacks has None."""

    def __init__(self, problem: Problem, cta: StatePart, columns: int) -> None:
        gates = problem.gates
        by_channel = tr.tile(tr.f32, STAGED, problem.dk)
        by_token = tr.tile(tr.f32, STAGED)
        self._problem = problem
        self._cta = cta
        self._columns = columns
        self.queries = tr.shared(by_channel)
        self.keys = tr.shared(by_channel)
        self.values = tr.shared(tr.tile(tr.f32, STAGED, columns))
        decay = by_channel if gates.is_per_channel else by_token
        self.decays = None if gates.g is None else tr.shared(decay)
        self.erase_keys = None if gates.w is None else tr.shared(by_channel)
        self.betas = tr.shared(by_token) if gates.b is not None and gates.w is None else None

    def fill(self, sequence: Tokens, group: tr.Int) -> None:
        """With the tokens from `group * STAGED` on."""
        problem, gates, head = self._problem, self._problem.gates, self._cta.head
        key_head = find_head(head, problem.value_heads, problem.key_heads)
        gate_head = find_head(head, problem.value_heads, problem.gate_heads)

        def load(x: tr.Tensor, head: tr.Int) -> tr.Tile:
            """With or without a key's channels."""
            tokens = sequence.select(x, head)
            if len(x.shape) == 3:
                return tr.load(tokens.tiled(STAGED)[group])
            return tr.load(tokens.tiled(STAGED, problem.dk)[group, 0])

        def load_values(x: tr.Tensor) -> tr.Tile:
            tiles = sequence.select(x, head).tiled(STAGED, self._columns)
            return tr.load(tiles[group, self._cta.part])

        def normalize(x: tr.Tile) -> tr.Tile:
            x = x.to(tr.f32)
            return x * get_inverse_norms(x)[:, None] if problem.normalize else x

        # All the loads start before the first is needed.
        q, k, v = load(problem.q, key_head), load(problem.k, key_head), load_values(problem.v)
        g, b = (None if x is None else load(x, gate_head) for x in (gates.g, gates.b))
        w = None if gates.w is None else load_values(gates.w)

        if self.decays is not None and g is not None:
            tr.copy(tr.exp2(gates.get_log2_decay(g, gate_head)), self.decays)
        k = normalize(k)
        tr.copy(k, self.keys)
        tr.copy(normalize(q) * problem.scale, self.queries)
        tr.copy(v.to(tr.f32) if w is None else v.to(tr.f32) * w.to(tr.f32), self.values)
        if self.erase_keys is not None and b is not None:
            tr.copy(k * b.to(tr.f32), self.erase_keys)
        if self.betas is not None and b is not None:
            tr.copy(gates.get_beta(b), self.betas)
