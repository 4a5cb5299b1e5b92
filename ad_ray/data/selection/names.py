"""What a file's name, or a series' description, says that an image is."""

import re
from functools import lru_cache
from typing import NamedTuple

from ad_ray.data.selection.kinds import Kind

_WORD_BREAK = re.compile(r"[^A-Za-z\d*]+|(?<=[a-z])(?=[A-Z])|(?<=[23][Dd])(?=[A-Za-z]{2}|[Tt]\d)")
_SUFFIXES = re.compile(r"(\.(nifti|nii|img|hdr|gz|mg[hz]|dcm|ima|jpe?g|png|tiff?))+$", re.I)
# As in sub-01_acq-flair_T1w: the subject, site or protocol may be called anything.
_BIDS_ENTITY = re.compile(r"(?<![^_])(sub|ses|acq|task|rec|space|desc|run)-[^_]*")

# What was made from a scan keeps that scan's name, as in T1_seg, so these win wherever they stand.
_DERIVED = {
    Kind.MASK: r"masks?|segmentations?|[adf]?seg|aparc|wmparc|dlmuse"
    r"|pveseg|mixeltype|ribbon",
    Kind.TISSUE_MAP: r"pve\d?|probseg|probmap|tpm|s?mw[cp][1-6]\w*|(gr[ae]y|white) ?matter",
    Kind.COMPUTED: r"t[12] ?map|inv ?[12]|part phase|e\d ph|ph$|mip|min ?ip|jacobian|bias ?field",
    Kind.LOCALIZER: r"locali[sz]ers?|(aahead ?)?scout|survey|3 ?pl(ane)? ?loc|smart ?brain",
    Kind.CALIBRATION: r"calibration|asset cal|field ?map(ping)?|b[01] ?map|phasediff"
    r"|magnitude[12]",
    Kind.SCREENSHOT: r"screen ?(shot|save|capture)s?|snapshots?|previews?|thumbnails?",
}
_T2 = r"(ax|sag|cor|[es])?t2"
_CONTRASTS = {
    Kind.FLAIR: rf"({_T2}w? ?(\w+ )?)?(flair\w*|dark fluid)",
    Kind.SUSCEPTIBILITY: rf"{_T2} ?(\*|starw?|gre|ffe)|swi|swan|qsm",
    Kind.T2: rf"{_T2}(w| ?(tse|fse|frfse|spc|space|cube|weighted))|double tse"
    r"|high ?res ?hippo\w*",
    Kind.PROTON_DENSITY: r"pdw|pd ?t2|proton density",
    Kind.DIFFUSION: r"dwi|dti\d*|adc|d ?mri|diffusion|ep2d diff|tracew?",
    Kind.FUNCTIONAL: r"(rs ?)?f ?mri|bold|sbref|(p|p ?c)?asl|perfusion|(rel)?cbf|m0scan"
    r"|mo ?co ?series",
    Kind.ANGIOGRAM: r"tof|mra|angio\w*",
    Kind.NOT_MRI: r"av ?45|av ?1451|fdg|suvr|florbeta\w+|flortaucipir|coreg avg",
    Kind.T1: r"(ax|sag|cor|[esm])?t1(w|ce?|weighted)?|mp ?2?rage\w*|mpr|(ir ?)?f?spgr|bravo",
}
# These also name a second visit, a diagnosis or a person, so a volume's pixels can overrule them.
_DOUBTFUL = {
    Kind.T2: _T2,
    Kind.PROTON_DENSITY: r"pd$",
    Kind.NOT_MRI: r"pet|pib|ct$",
    Kind.TISSUE_MAP: r"gm|wm|csf",
    Kind.LOCALIZER: r"loc",
}


class Clue(NamedTuple):
    """What a name says, and whether it can mean nothing else."""

    kind: Kind = Kind.UNKNOWN
    is_sure: bool = False


def _any_of(patterns: dict[Kind, str]) -> re.Pattern[str]:
    groups = "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in patterns.items())
    return re.compile(rf"(?<!\S)(?=[a-z3])(?:{groups})(?!\S)")


_FIND_DERIVED, _FIND_CONTRAST, _FIND_DOUBTFUL = map(_any_of, (_DERIVED, _CONTRASTS, _DOUBTFUL))


def stem_of(name: str) -> str:
    """Drop a scan's suffixes, such as .nii.gz."""
    return _SUFFIXES.sub("", name)


@lru_cache(1024)  # A folder's name, or a description, comes again with each slice.
def clue_in(name: str) -> Clue:
    """Read one file's or folder's name, or a series' description."""
    words = _WORD_BREAK.sub(" ", _BIDS_ENTITY.sub("", stem_of(name))).strip().lower()
    if found := _FIND_DERIVED.search(words):
        return Clue(Kind[str(found.lastgroup)], True)
    kinds = [Kind[str(found.lastgroup)] for found in _FIND_CONTRAST.finditer(words)]
    # Beside T1, another contrast leaves a doubt: GE's "T1 FLAIR" is T1, and FLAIR_to_T1 is not.
    if other := next((kind for kind in kinds if kind != Kind.T1), None):
        return Clue(other, Kind.T1 not in kinds)
    if found := _FIND_DOUBTFUL.search(words):
        return Clue(Kind[str(found.lastgroup)])
    return Clue(Kind.T1 if kinds else Kind.UNKNOWN)
