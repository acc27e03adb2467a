"""The delta rule: GDN2, KDA, Gated DeltaNet and DeltaNet."""
