"""Which of a recording's labels name a place on the scalp.

Eye leads and spare inputs go by any name, in any language, so they cannot be listed. The places on the scalp can.
"""

import re
from collections.abc import Sequence

# A position of the 10-20 system, or of its 10-10 and 10-5 extensions, is a row and a place in that row.
_ROWS = "fp|afp|af|aff|f|ffc|fft|fc|ft|fcc|ftt|c|t|ccp|ttp|cp|tp|cpp|tpp|p|ppo|po|poo|o|oi|i"
_POSITION = rf"(?:{_ROWS})(?:z|10|[1-9])h?"
_EAR = r"[am][12]"  # The ear lobes and the mastoids serve as references, and are not on the scalp.
# Some writers put nothing between an electrode and its reference, as in C3A2.
_POSITION_WORD = re.compile(rf"{_POSITION}(?:{_POSITION}|{_EAR}|ref|avg?|le)?")
# These words and numbers come before the electrode, as in "EEG Fp1", "RAW_TP9" and "Ch1-Fp1".
_PREFIX = re.compile(r"^(?:eeg|pol|raw|ch(?:an(?:nel)?)?(?=[\W_]*\d)|[\d\W_])+")

# Dense nets number their electrodes: EGI from E1, and BioSemi in banks from A1 to H32. Other recordings use
# the first two numbers for the eyes and the ears, so only a later number shows a net.
_NET_ELECTRODE = re.compile(r"[a-h]\d+")
_SIGN_OF_NET = re.compile(r"[ae](?:[3-9]|[1-9]\d+)")
_NET_MAJORITY = 2  # A net has more than this many such numbers for each label that reads as a position.


def on_scalp(labels: Sequence[str]) -> list[bool]:
    """Whether each label names a place on the scalp. If none does, nothing tells them apart, and all count."""
    electrodes = [_electrode(label) for label in labels]
    found = {name for name in electrodes if _POSITION_WORD.fullmatch(name)}
    # A net may have a few positions too: EGI's reference is Cz, and BioSemi's bank C has a C3.
    if len(set(filter(_SIGN_OF_NET.fullmatch, electrodes))) > _NET_MAJORITY * len(found):
        found.update(filter(_NET_ELECTRODE.fullmatch, electrodes))
    return [name in found or not found for name in electrodes]


def _electrode(label: str) -> str:
    """The electrode that a channel measures, in lower case, or "" if the label names none.

    That is the first of a pair, since the second is the reference: E1-Fpz is an eye lead. An ear is the
    reference wherever it stands.
    """
    first, *others = re.split(r"[-:/]", _PREFIX.sub("", label.lower()))
    if others and re.fullmatch(_EAR, first.strip()):
        first = others[0]
    words: list[str] = re.findall(r"[a-z][a-z\d]*", first)
    return next((word for word in words if not word.isalpha() or _POSITION_WORD.fullmatch(word)), "")
