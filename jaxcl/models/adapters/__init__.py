"""A user's own Linen, NNX or Equinox model, or plain functions, as a `Model`.

Predictions always run as at test time. A training mode is used for training steps alone, and only
if it is asked for.
"""
