"""From measurements of a separation to diagnostics and a verdict."""
