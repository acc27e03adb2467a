"""Every probe, by name, in the order in which they run."""

import functools

from probing import (
    barriers,
    copies,
    encodings,
    matrices,
    ordinary,
    sliding,
    synchronization,
    tcgen05,
    wgmma,
)
from probing.chips import Chip
from probing.probe import Probe

UNANSWERED_TOPICS = {
    "sliding": sliding.make_probes,
    "tcgen05": tcgen05.make_probes,
    "barriers": barriers.make_probes,
    "encodings": encodings.make_probes,
    "vector reductions": ordinary.make_vector_reductions,
    "blackwell arithmetic": ordinary.make_blackwell_probes,
}
"""No GPU's answers to these are committed, so they come first."""

ANSWERED_TOPICS = {
    "copies": copies.make_probes,
    "matrices": matrices.make_probes,
    "synchronization": synchronization.make_probes,
    "wgmma": wgmma.make_probes,
    "ordinary": ordinary.make_probes,
}

TOPICS = UNANSWERED_TOPICS | ANSWERED_TOPICS


@functools.cache
def get_probes(chip: Chip) -> dict[str, Probe]:
    probes = (probe for make_probes in TOPICS.values() for probe in make_probes())
    return {probe.name: probe for probe in probes if probe.needs in chip.features}
