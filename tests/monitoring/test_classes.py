from uav_detr.monitoring.classes import select_alerting_labels


def test_birds_and_airplanes_alert_only_when_requested():
    names = ["AIRPLANE", "Birds", "UAV", "fixed-wing"]
    assert select_alerting_labels(names) == [2, 3]
    assert select_alerting_labels(["bird"]) == [0]
    assert select_alerting_labels(names, ["uav", "airplane"]) == [0, 2]
    assert select_alerting_labels(names, "Fixed wing") == [3]
