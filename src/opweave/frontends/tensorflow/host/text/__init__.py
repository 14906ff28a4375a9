"""The host functions of tensorflow-text's ops.

A batch is classified and cut as one array of bytes. What needs Python for a character or a word is
done once, and remembered. The fast tokenisers' tries are walked by machine code, in `native`.
"""
