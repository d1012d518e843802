import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uav_detr import Detector
from uav_detr.geometry.tiling import Tiling
from uav_detr.inference.tracking.follower import Follower
from uav_detr.inference.tracking.tile_scheduler import TileScheduler


@given(st.integers(1, 20), st.integers(0, 60), st.integers(0, 99))
def test_every_track_is_in_a_window_and_no_tile_waits_too_long(period, count, seed):
    rng = np.random.default_rng(seed)
    scheduler = TileScheduler(Tiling(640, 640), 2160, 3840, period)
    last_frames = {}
    for frame in range(25):
        corners = rng.uniform(0, (3500, 1800), (count, 2))
        regions = np.hstack([corners, corners + rng.uniform(2, 300, (count, 2))])
        *tiles, whole = scheduler.select_windows(regions).tolist()
        assert whole == [0, 0, 3840, 2160] and len(tiles) <= 32
        last_frames.update(dict.fromkeys(map(tuple, tiles), frame))
        assert all(frame - last_frames[tuple(tile)] < period for tile in scheduler.tiles.tolist())
        inside = (np.array(tiles)[:, None, :2] <= regions[:, :2]) & (np.array(tiles)[:, None, 2:] >= regions[:, 2:])
        assert len(tiles) == 32 or inside.all(2).any(0).all()


def test_guided_tiling_finds_what_full_tiling_finds_with_a_fifth_of_the_work(blob_runtime, draw_patches):
    def get_boxes(i):
        early, late = (20 + 7 * i, 30 + 2 * i), (400 - 3 * i, 200)
        return [(x, y, x + 2, y + 2) for x, y in ([early, late] if i >= 10 else [early])]

    results = {}
    window_counts = {}
    for period in (1, 16):
        runtime = blob_runtime()
        follower = Follower(Detector(runtime, tile=True), period)
        results[period] = [follower(draw_patches(288, 512, *get_boxes(i)), i / 30) for i in range(60)]
        window_counts[period] = sum(runtime.batches)
    assert window_counts[1] >= 5 * window_counts[16] and follower.tracker.track_count == 2
    for i, (full, guided) in enumerate(zip(results[1], results[16], strict=True)):
        assert sorted(map(tuple, full.boxes.tolist())) == sorted(get_boxes(i))
        assert sorted(guided.boxes.tolist()) == sorted(full.boxes.tolist()) or 10 <= i < 10 + 16


def test_a_change_of_frame_size_resets_the_tracks(blob_runtime, draw_patches):
    follower = Follower(Detector(blob_runtime(), tile=True))
    assert follower(draw_patches(128, 256, (9, 9, 12, 12)), 0).ids == [1]
    assert follower(draw_patches(256, 512, (500, 200, 502, 202)), 0.1).ids == [2]


def test_two_queries_on_one_object_make_one_track(blob_runtime, draw_patches):
    runtime = blob_runtime()
    run_once = runtime.run
    runtime.run = lambda images: [np.repeat(output, 2, axis=1) for output in run_once(images)]
    assert Follower(Detector(runtime))(draw_patches(64, 64, (9, 9, 12, 12)), 0).ids.tolist() == [1]
