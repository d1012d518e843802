"""Interpret the values of a YOLO row. More than four may be a polygon, keypoints, a confidence or a track id."""

from .._shapes import compute_bounding_box, make_centered_box
from .keypoints import KeypointFormat, is_normalized_box

# Rounding and oriented boxes take normalized coordinates slightly past 1. Pixel coordinates are much larger.
MAX_COORDINATE = 1.5
KEYPOINTS = "keypoints"
CONFIDENCE_OR_ID = "a confidence or track id"


def parse_box(values: list[float], keypoint_format: KeypointFormat | None) -> tuple[list[float], str]:
    """Return the xyxy box of the values after the class, and what the skipped values are, or "".

    `keypoint_format` is that of the row's directory. An invalid or ambiguous row raises ValueError.
    """
    column_count = len(values) + 1
    if len(values) < 4:
        raise ValueError("expected a class number, then cx cy w h or the points of a polygon")
    values, skipped = _strip_extra_values(values, keypoint_format) if len(values) > 4 else (values, "")
    if max(values) > MAX_COORDINATE:
        raise ValueError(f"coordinates must be normalized to the range 0 to 1, not pixels, got {max(values):g}")
    if len(values) > 4:
        return compute_bounding_box(values), skipped
    if skipped and not is_normalized_box(values):
        raise ValueError(f"the row has {column_count} columns, and columns 2 to 5 are not a box inside the image")
    return make_centered_box(*values), skipped


def _strip_extra_values(values: list[float], keypoint_format: KeypointFormat | None) -> tuple[list[float], str]:
    """Return the values of the box or polygon, and what the other values are."""
    is_pose_row = keypoint_format is not None and keypoint_format.value_count == len(values)
    if is_pose_row and keypoint_format and keypoint_format.is_certain:
        return values[:4], KEYPOINTS
    if _is_concatenated(values):
        raise ValueError("this looks like several rows without line ends between them; put each box on its own line")
    if _has_visibility_flags(values):
        return values[:4], KEYPOINTS
    if is_pose_row:
        raise ValueError(
            f"{len(values) + 1} columns may be a box with keypoints or a polygon; for keypoints, add `kpt_shape` to "
            "data.yaml, and for a polygon, repeat its first point at the end"
        )
    extra_count = _count_trailing_values(values)
    return (values[:-extra_count], CONFIDENCE_OR_ID) if extra_count else (values, "")


def _count_trailing_values(values: list[float]) -> int:
    """Return how many of the last values are a confidence, a track id, or both in this order."""
    count = len(values)
    last = values[-1]
    if max(values[:4]) > MAX_COORDINATE:
        return 0
    if count % 2:
        if count == 7:
            raise ValueError("8 columns may be a box with three more, or a triangle with one; keep only the first five")
        if not (0 <= last <= 1 or (last % 1 == 0 and last >= -1)):
            raise ValueError(f"column {count + 1} must be a confidence or a track id, got {last:g}")
        return 1
    if last % 1 or not 0 <= values[-2] <= 1:
        return 0
    if last not in (0, 1):
        return 2
    # The value is track id 0 or 1, or the y of a vertex on the image border. Such a vertex is near the others.
    _, top, _, bottom = compute_bounding_box(values[:-2])
    if count == 6 or (count > 8 and max(top - last, last - bottom) > bottom - top):
        raise ValueError(
            f"the last two of {count + 1} columns may be a confidence and a track id, or a point of a polygon; "
            "remove them in the first case, and repeat the first point after them in the second"
        )
    return 0


def _is_concatenated(values: list[float]) -> bool:
    """Return whether the values are several rows on one line."""
    if len(values) % 5 == 4 and all(value % 1 == 0 for value in values[4::5]):
        return all(is_normalized_box(values[start : start + 4]) for start in range(0, len(values), 5))
    # Without a space between the rows, the next class becomes a last digit. No polygon alternates between a group
    # of small coordinates (the sizes) and a group of large ones (the centers).
    if len(values) % 4 or not all(is_normalized_box(values[start : start + 4]) for start in range(0, len(values), 4)):
        return False
    return max(values[2::4]) < min(values[0::4]) and max(values[3::4]) < min(values[1::4])


def _has_visibility_flags(values: list[float]) -> bool:
    """Return whether a box is followed by (x, y, visibility) triples, of which one has the value 2 for visible."""
    visibilities = set(values[6::3])
    return len(values) % 3 == 1 and 2 in visibilities and visibilities <= {0, 1, 2}
