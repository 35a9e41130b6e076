"""The mixdown: level the speakers, sum them over one room tone, limit and encode."""
