"""Diagnostics as data with stable codes, and the only place that turns them into text."""
