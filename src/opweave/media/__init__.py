"""Photos and sounds as a model's input, and class names for its output."""
