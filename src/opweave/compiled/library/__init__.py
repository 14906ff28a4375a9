"""A model as a shared library and a C header, which need only the C runtime."""
