"""The host side of latent attention's backward pass, and of the target of the indexer's loss."""
