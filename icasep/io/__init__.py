"""Audio files, pipes, saved models and reports."""
