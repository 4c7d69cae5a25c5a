"""The cache for transformers."""
