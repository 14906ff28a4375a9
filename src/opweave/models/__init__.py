"""A loaded model, whatever file it came from: its inputs and outputs, its state, its calls."""
