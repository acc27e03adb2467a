"""Multi-head latent attention (MLA), dense and sparse, and other heads wider than 256."""
