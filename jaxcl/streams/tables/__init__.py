"""A table in time order, as a stream whose tasks are windows of its rows."""
