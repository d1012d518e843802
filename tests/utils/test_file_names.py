from hypothesis import given
from hypothesis import strategies as st

from uav_detr.utils.file_names import make_unique_names, natural_sort_key, normalize_file_name


def test_natural_sort_orders_by_directory_and_integer_value():
    expected = ["b.jpg", "a/frame2.jpg", "a/Frame10.jpg", "a2/x.jpg", "a10/x.jpg"]
    assert sorted(sorted(expected), key=natural_sort_key) == expected


def test_duplicates_get_an_index_that_is_not_in_use():
    assert make_unique_names(["a", "A", "a-2", "é", "e\u0301"]) == ["a", "A-3", "a-2", "é", "e\u0301-2"]


@given(st.lists(st.text("aA-23", max_size=3)))
def test_names_become_unique_and_unique_names_stay(names):
    unique_names = make_unique_names(names)
    assert len(set(map(normalize_file_name, unique_names))) == len(unique_names) == len(names)
    assert make_unique_names(unique_names) == unique_names
