"""The public array functions: the array API standard, `nn` and `random`, over `operations`."""
