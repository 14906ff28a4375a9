"""Compiling ahead of time, and loading the result without a compiler."""
