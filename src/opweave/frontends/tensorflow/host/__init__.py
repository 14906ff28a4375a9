"""NumPy code that runs on the host. It imports no lowering, so compiled models load quickly."""
