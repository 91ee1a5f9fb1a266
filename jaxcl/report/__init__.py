"""Each result describes itself as a `Document`, which one module renders for each format."""
