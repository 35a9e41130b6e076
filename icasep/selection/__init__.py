"""Model selection: the mixing type, the filter, the source count and the change points."""
