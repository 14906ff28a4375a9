"""Regular expressions, which are RE2's."""

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import regex as host
from opweave.frontends.tensorflow.strings import elementwise, expect_strings, scalar
from opweave.operations import asarray


@lowers("RegexFullMatch")
def regex_full_match(input: Tensor, pattern: Tensor) -> Tensor:
    expect_strings(pattern)
    return elementwise(host.full_match, input, scalar(pattern, "pattern"), gives=dtypes.bool_)


@lowers("StaticRegexFullMatch")
def static_regex_full_match(input: Tensor, *, pattern: bytes) -> Tensor:
    return regex_full_match(input, asarray(pattern))


@lowers("RegexReplace")
def regex_replace(
    input: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool = True
) -> Tensor:
    expect_strings(pattern, rewrite)
    rule = scalar(pattern, "pattern"), scalar(rewrite, "rewrite")
    return elementwise(host.replace, input, *rule, everywhere=replace_global)


@lowers("StaticRegexReplace")
def static_regex_replace(
    input: Tensor, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> Tensor:
    return regex_replace(input, asarray(pattern), asarray(rewrite), replace_global=replace_global)
