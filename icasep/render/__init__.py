"""Render a model's outputs as audio."""
