"""File-based jobs: discover inputs, run separations and write results."""
