"""Small graphs to draw."""

from frontends.graphs import node, placeholder, write

MARKUP = "</script><img src=x onerror=document.title=1><!--"
FLOAT = {"T": "type: DT_FLOAT"}


def layers(folder):
    """x, then twelve scopes of three nodes and a weight, then a node whose name is markup."""
    weight = (
        "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 4 } dim { size: 4 } } float_val: 1 }"
    )
    nodes, last = [placeholder("x", shape=[-1, 4])], "x"
    for scope in (f"layer{number}" for number in range(12)):
        nodes += [
            node(f"{scope}/weight", "Const", dtype="type: DT_FLOAT", value=weight),
            node(f"{scope}/product", "MatMul", last, f"{scope}/weight", transpose_b="b: true"),
            node(f"{scope}/sum", "AddV2", f"{scope}/product", last, **FLOAT),
            node(last := f"{scope}/tanh", "Tanh", f"{scope}/sum", **FLOAT),
        ]
    return write(folder, *nodes, node(MARKUP, "Neg", last, note=f's: "{MARKUP}"'))


def ones(name, *shape):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {sizes} }} float_val: 1 }}"
    return node(name, "Const", dtype="type: DT_FLOAT", value=value)


def separable(folder):
    """A product large enough to run in one chain with the depthwise convolution after it."""
    layout = {"strides": "list { i: [1, 1, 1, 1] }", "padding": 's: "SAME"'}
    return write(
        folder,
        placeholder("x", shape=[1, 128, 128, 64]),
        *(ones("mix", 1, 1, 64, 128), ones("taps", 3, 3, 128, 1)),
        node("pointwise", "Conv2D", "x", "mix", **layout),
        node(
            "depthwise_with_a_very_long_name",
            "DepthwiseConv2dNative",
            "pointwise",
            "taps",
            **layout,
        ),
    )


def loop(folder):
    """A TensorFlow 1 loop, far down and with a wide body, and a result as text.

    The scope `side` gives a row, but its lowest node is a size that goes nowhere.
    """
    frame = {"frame_name": 's: "loop"'}
    chain = [node(f"n{n + 1}", "Neg", f"n{n}") for n in range(9)]
    wide = [node(f"rnn/while/wide{n}", "Neg", "rnn/while/Switch:1") for n in range(7)]
    return write(
        folder,
        placeholder("n0", shape=[]),
        *chain,
        node("rnn/start", "Abs", "n9"),
        node("rnn/while/Enter", "Enter", "rnn/start", **frame),
        node("rnn/while/Merge", "Merge", "rnn/while/Enter", "rnn/while/NextIteration"),
        node("rnn/while/IsNan", "IsNan", "rnn/while/Merge"),
        node("rnn/while/LoopCond", "LoopCond", "rnn/while/IsNan"),
        node("rnn/while/Switch", "Switch", "rnn/while/Merge", "rnn/while/LoopCond"),
        *wide,
        node("rnn/while/AddN", "AddN", *(f"rnn/while/wide{n}" for n in range(7))),
        node("rnn/while/NextIteration", "NextIteration", "rnn/while/AddN"),
        node("rnn/while/Exit", "Exit", "rnn/while/Switch"),
        node("side/row", "Pack", "rnn/while/Exit", "n0"),
        node("side/size", "Size", "side/row"),
        node("text", "AsString", "side/row", "^side/size"),
    )


def fan(folder):
    """Ten nodes side by side."""
    return write(
        folder, placeholder("x", shape=[1]), *(node(f"n{n}", "Neg", "x") for n in range(10))
    )
