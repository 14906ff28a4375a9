"""Keras files of versions 1, 2 and 3, read without Keras."""
