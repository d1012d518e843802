from uav_detr.datasets.annotations.class_names import DROPPED, are_classes_equal, find_alerting_labels, match_classes


def test_case_and_separators_do_not_distinguish_classes():
    assert are_classes_equal(["small-vehicle", "UAV"], ["Small_Vehicle", "uav"])
    assert not are_classes_equal(["bird", "UAV"], ["UAV", "bird"])
    assert match_classes(["small vehicle", "drone"], ["UAV", "small-vehicle"]) == [1, DROPPED]


def test_distractors_alert_only_if_there_is_no_other_class():
    assert find_alerting_labels(["Birds", "UAV", "fixed-wing"]) == [1, 2]
    assert find_alerting_labels(["bird", "kite"]) == [0, 1]
