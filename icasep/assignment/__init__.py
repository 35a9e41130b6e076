"""Assignment of spatial components to outputs over time."""
