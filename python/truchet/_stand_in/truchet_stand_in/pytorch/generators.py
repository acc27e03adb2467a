"""Random numbers that follow a CUDA generator's state, though they are not a GPU's numbers."""

import hashlib

import torch

_OFFSET_STEP = 4
"""A CUDA generator's offset is a multiple of this."""


def draw_generator(generator: object = None) -> torch.Generator:
    """A CPU generator for one op, which advances the given CUDA generator or the default one."""
    if not isinstance(generator, torch.Generator):
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
    if generator.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
        )
    offset = generator.get_offset()
    generator.set_offset(offset + _OFFSET_STEP)
    # The CPU's generator uses only 32 bits of its seed.
    digest = hashlib.blake2s(f"{generator.initial_seed()} {offset}".encode(), digest_size=4)
    return torch.Generator("cpu").manual_seed(int(digest.hexdigest(), 16))
