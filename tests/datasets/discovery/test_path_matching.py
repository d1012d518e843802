from pathlib import Path

import pytest

from uav_detr.datasets.discovery.path_matching import PathSuffixIndex, match_path_suffix

PATHS = [Path("/data/train/day/1.jpg"), Path("/data/val/day/1.jpg"), Path("/data/val/e\u0301te\u0301/2.jpg")]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("/data/val/day/1.jpg", (5, [1])),
        ("D:\\old\\train\\day\\1.png", (3, [0])),
        ("day/1", (2, [0, 1])),
        ("\u00e9t\u00e9/2.jpg", (2, [2])),
        ("day/3.jpg", (0, [])),
    ],
)
def test_longest_suffix_matches(query, expected):
    assert PathSuffixIndex(PATHS).match(query) == expected


@pytest.mark.parametrize(
    ("directories", "referrer", "expected"),
    [(["train", "day"], "/data/val/a.txt", [0]), (["day"], "/data/val/a.txt", [1]), ([], "/data/a.txt", [0, 1])],
)
def test_ties_go_to_the_path_nearest_to_the_referrer(directories, referrer, expected):
    assert match_path_suffix(PATHS[:2], directories, Path(referrer)) == expected
