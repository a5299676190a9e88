"""`fuse_lm_loss`, for Transformers' models. It imports no Transformers."""
