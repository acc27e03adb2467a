"""The architectures that the shipped kernels are written for."""

TARGETS = ("sm_90a", "sm_100a", "sm_103a", "sm_107", "sm_100f")
"""Those with wgmma or tcgen05."""
ALL_TARGETS = (*TARGETS, "sm_120a")
