"""Learning from tables: the stream of their windows, a model's inputs, and `update`."""
