"""Separators fit a model for a given source count. They neither count nor score."""
