"""Separate audio in one pass as it arrives, adapting as it goes."""
