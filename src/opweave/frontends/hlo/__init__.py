"""Lowering StableHLO to primitives, for `XlaCallModule` and for TFLite's `STABLEHLO_*` ops."""
