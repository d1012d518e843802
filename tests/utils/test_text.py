from uav_detr.utils.text import format_metric_table, format_table


def test_text_columns_align_left_and_rows_may_be_short():
    rows = [["", "unit", "train"], ["heading"], ["a", "m", "1"]]
    assert format_table(rows, text_columns=2).splitlines() == [
        "         unit  train",
        "heading",
        "a        m         1",
    ]


def test_columns_widen_to_their_longest_value():
    text = format_metric_table("class", {"car": {"boxes": 1_234_567, "AP": 0.5}, "van": {"boxes": 0, "AP": None}})
    assert text.splitlines() == ["class      boxes      AP", "car    1,234,567  0.5000", "van            0       -"]
