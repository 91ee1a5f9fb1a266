"""Files to typed columns, and digests of what their rows say."""
