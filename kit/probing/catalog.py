"""Every probe, by name."""

import functools

from probing import copies, matrices, ordinary, synchronization, wgmma

TOPICS = {
    "copies": copies,
    "matrices": matrices,
    "ordinary": ordinary,
    "synchronization": synchronization,
    "wgmma": wgmma,
}


@functools.cache
def get_probes():
    return {probe.name: probe for topic in TOPICS.values() for probe in topic.make_probes()}
