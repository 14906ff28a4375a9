"""LiteRT's Python interface, for code written for it, for `tf.lite` or for tflite-runtime."""

from opweave.lite.interpreter import Interpreter, OpResolverType, load_delegate

__all__ = ["Interpreter", "OpResolverType", "load_delegate"]
