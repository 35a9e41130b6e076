"""Signal processing on arrays, shared by every separation method."""
