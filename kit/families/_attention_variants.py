"""Names the variants of attention's kernels after the parameters that they change."""

from collections.abc import Mapping

from cases import Variant


def list_variants(kernel: str, *changes: Mapping[str, object]) -> list[Variant]:
    return [
        Variant(" ".join(f"{name}={value}" for name, value in change.items()), {kernel: change})
        for change in changes
    ]
