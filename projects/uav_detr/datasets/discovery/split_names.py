"""Infer splits and scenes from the names of files and directories."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

# Longer spellings come first.
SPLIT_WORDS = {
    "trainval": r"train(?:ing)? ?(?:and )?val(?:id(?:ation)?)?",
    "test-dev": r"test ?dev",
    "test-challenge": r"test ?challenge",
    "train": r"train(?:ing)?",
    "val": r"val(?:id(?:ation|ate|ating)?)?",
    "test": r"test(?:ing)?",
}
# These words have other meanings too, so they count only next to another split.
WEAK_SPLIT_WORDS = {"train": r"trains|trn", "val": r"eval(?:uation)?|dev|vals", "test": r"tests|tst|hold ?out"}
# Words that describe the content of a file or directory, and do not identify a scene.
STOP_WORDS = (
    r"(?:data|sub|image)? ?sets?|data|splits?|lists?|files?|ids?|names?|paths?|images?|imgs?|pics?|pictures?|photos?"
    r"|frames?|videos?|sequences?|labels?|labell?ed|annotations?|annos?|anns?|gt|instances|info|obj|xmls?|json|txt"
    r"|coco|yolo|voc|visdrone|det|vid|mot|(?:19|20)\d\d"
)
STOP_WORDS_PATTERN = re.compile(rf"(?:{STOP_WORDS})*")
SPLIT_WORD_PATTERN = re.compile("|".join(SPLIT_WORDS.values()), re.IGNORECASE)
SPLIT_PREFILTER_PATTERN = re.compile("train|val|test|trn|tst|dev|hold", re.IGNORECASE)
CLASS_FILE_PATTERN = re.compile(
    r"(_|predefined_)?(class(es)?|labels?|names|categories)([-_]?(names?|list|map))?\.txt|.*\.(names?|labels)",
    re.IGNORECASE,
)
COPY_SUFFIX_PATTERN = re.compile(
    r"(_[a-zA-Z]+)?\.rf\.\w+$|__[\d._]+$|( - Copy| copy)( \(?\d+\)?)?$|[-_](aug|flip)[a-z]*[-_]?\d*$"
)
# Label Studio prefixes uploads with eight random hexadecimal digits. Eight decimal digits are more likely a date.
UPLOAD_PREFIX_PATTERN = re.compile(r"^(?=\d*[a-f])[0-9a-f]{8}-")


class SplitNameMatch(NamedTuple):
    """A split word in a name, with the words before and after it that are not STOP_WORDS."""

    split: str
    before: tuple[str, ...]
    after: tuple[str, ...]
    is_weak: bool

    @property
    def is_unambiguous(self) -> bool:
        """True for `valid`, `TrainSet` and `VisDrone2019-DET-val`; false for `train_station` and `test2`."""
        return not (self.before or self.after or self.is_weak)


def _tokenize(name: str) -> list[str]:
    """Return the lower-case words and numbers of a name in snake, kebab or camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("VisDrone", "visdrone"))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def match_split_name(name: str) -> SplitNameMatch | None:
    """Return the split word in `name`, if it has one."""
    # This runs on every file name, and the prefilter rejects nearly all of them.
    return _match_split_name(name) if SPLIT_PREFILTER_PATTERN.search(name) else None


@lru_cache(maxsize=65_536)
def _match_split_name(name: str) -> SplitNameMatch | None:
    text = " ".join(_tokenize(name))
    for spellings in (SPLIT_WORDS, WEAK_SPLIT_WORDS):
        for split, word in spellings.items():
            if match := re.search(rf"\b(?:{STOP_WORDS})?(?:{word})(?:{STOP_WORDS})*\b", text):
                before = _remove_stop_words(text[: match.start()])
                after = _remove_stop_words(text[match.end() :])
                return SplitNameMatch(split, before, after, spellings is WEAK_SPLIT_WORDS)
    return None


def _remove_stop_words(text: str) -> tuple[str, ...]:
    return tuple(word for word in text.split() if not STOP_WORDS_PATTERN.fullmatch(word))


def parse_split_name(name: str) -> str | None:
    """Return the canonical split that `name` means regardless of its siblings, or None."""
    match = match_split_name(name)
    return match.split if match and match.is_unambiguous else None


def infer_sibling_splits(names: Collection[str], are_files: bool = False) -> dict[str, str]:
    """Return the split of each name that is one, among sibling directories or file stems.

    A name with more than a split word may be a scene: `train_station`, `night_test`, `test3`. It is a split if a
    sibling differs from it only in that word, or if all siblings name splits and these are not all the same.
    """
    matches = {name: match for name in names if (match := match_split_name(name))}
    has_scenes = any(
        not STOP_WORDS_PATTERN.fullmatch("".join(_tokenize(name))) for name in names if name not in matches
    )
    strong_splits = {match.split for match in matches.values() if not match.is_weak}
    matches = {
        name: match
        for name, match in matches.items()
        if not match.is_weak or (strong_splits and match.split not in strong_splits)
    }
    splits_by_context: dict[tuple[str, ...], set[str]] = {}
    for match in matches.values():
        splits_by_context.setdefault(match.before + match.after, set()).add(match.split)
    all_are_splits = len({match.split for match in matches.values()}) > 1 and (are_files or not has_scenes)

    def is_split(match: SplitNameMatch) -> bool:
        # A flight may be called a test or a training, but not a `val`. Label files are not named after scenes.
        is_last_word = not (match.after or match.is_weak) and (are_files or match.split not in ("train", "test"))
        has_counterpart = len(splits_by_context[match.before + match.after]) > 1
        return match.is_unambiguous or is_last_word or all_are_splits or has_counterpart

    return {name: match.split for name, match in matches.items() if is_split(match)}


def get_original_stem(stem: str) -> str:
    """Return the source image's stem for a tile (`P0003__824_0`) or a copy (`a_jpg.rf.9c41`, `a - Copy`, `a_aug2`)."""
    while (shorter := COPY_SUFFIX_PATTERN.sub("", stem)) not in (stem, ""):
        stem = shorter
    return UPLOAD_PREFIX_PATTERN.sub("", stem)


def infer_scene(directories: Iterable[str], stem: str) -> str:
    """Return the scene that an image's subdirectories and stem imply: `clip3` for `clip3_0042`, "" for `0042`."""
    original_stem = get_original_stem(stem)
    if visdrone_match := re.match(r"(\d{7})_\d{5}_d_", original_stem):
        return visdrone_match[1]
    clip = re.sub(r"[-_. ]*\(?\d+\)?$", "", original_stem)
    parts = [name for name in directories if not parse_split_name(name)]
    if not SPLIT_WORD_PATTERN.fullmatch(clip):
        parts.append(clip)
    return "/".join(filter(None, parts))
