"""Fixed features or tokens in place of images and texts, computed once and cached."""
