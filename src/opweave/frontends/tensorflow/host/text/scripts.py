"""The script of a character, by the number that ICU gives it."""

import functools
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.text.characters import CODE_POINTS, Classes

_UNKNOWN = 103
# ISO 15924's codes in the order of ICU's numbers, for Unicode 16. No character has a script "-".
_NAMES = """
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang
    Hebr Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa
    Thai Tibt Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar - Bugi Glag
    Khar Sylo Talu Tfng Xpeo Bali Batk - Brah Cham - - - - Egyp - - - Hmng Hung - Java Kali - -
    Lepc Lina Mand - Mero Nkoo Orkh Perm Phag Phnx Plrd - - - - - - Vaii - Xsux - Zzzz Cari - Lana
    Lyci Lydi Olck Rjng Saur Sgnw Sund - Mtei Armi Avst Cakm - Kthi Mani Phli Phlp - Prti Samr Tavt
    - - Bamu Lisu - Sarb Bass Dupl Elba Gran - - Mend Merc Narb Nbat Palm Sind Wara - - Mroo Nshu
    Shrd Sora Takr Tang - Hluw Khoj Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc
    Newa Osge - - - Gonm Soyo Zanb Dogr Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak
    Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm - Gara Gukh Krai Onao Sunu Todr Tutg
"""


@functools.cache
def _pattern() -> Any:
    """It has a group for each number."""
    import regex

    groups = ("((?!))" if name == "-" else rf"(\p{{Script={name}}})" for name in _NAMES.split())
    return regex.compile("|".join(groups))


def _script(character: str) -> int:
    match = _pattern().match(character)
    return match.lastindex - 1 if match else _UNKNOWN


_scripts = Classes(_script)


def scripts_of(codes: Array) -> Array:
    """What is no code point has the script -1."""
    inside = np.clip(codes, 0, CODE_POINTS - 1).ravel()
    return (
        np.where(inside == codes.ravel(), _scripts(inside), -1)
        .astype(np.int32)
        .reshape(codes.shape)
    )
