"""Track-guided tiling: full resolution around known tracks, and round-robin over the rest of the frame."""

import math

import numpy as np

from ...geometry import Tiling, full_frame_window

DEFAULT_SWEEP_PERIOD = 16
# Pixels of context that the network should have on each side of an object.
MARGIN = 8


class TileScheduler:
    """Selects each frame's windows: the whole frame, a tile on each track, and the least recently processed tiles.

    The first frame gets all tiles, and every tile is processed at least once in `period` frames.
    """

    def __init__(self, tiling: Tiling, height: int, width: int, period: int = DEFAULT_SWEEP_PERIOD) -> None:
        self.shape = (height, width)
        self.full_frame = full_frame_window(height, width)
        self.tiles = tiling.compute_tiles(height, width)
        self._tiles_per_frame = math.ceil(len(self.tiles) / period)
        self._tile_ages: np.ndarray | None = None

    def select_windows(self, regions: np.ndarray) -> np.ndarray:
        """Return (k, 4) xyxy windows, at most as many as in full tiling, for (n, 4) regions with expected objects."""
        if self._tile_ages is None or not len(self.tiles):
            self._tile_ages = np.zeros(len(self.tiles), np.int64)
            return np.concatenate([self.tiles, self.full_frame])
        selected, seam_windows = self._cover_regions(regions)
        self._tile_ages += 1
        self._tile_ages[selected] = 0
        selected[np.argsort(-self._tile_ages, kind="stable")[: self._tiles_per_frame]] = True
        if selected.sum() + len(seam_windows) >= len(self.tiles):
            selected[:] = True
            seam_windows = []
        self._tile_ages[selected] = 0
        return np.concatenate([self.tiles[selected], *seam_windows, self.full_frame])

    def _cover_regions(self, regions: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return a mask of the tiles to process, and (1, 4) windows centered on regions that cross a seam.

        Tiles of the grid are preferred: they count toward the sweep and give the boxes that full tiling gives.
        """
        frame_size = self.full_frame[0, 2:]
        tile_size = self.tiles[0, 2:] - self.tiles[0, :2]
        regions = np.clip(regions + MARGIN * np.array([-1, -1, 1, 1]), 0, np.tile(frame_size, 2))
        regions = regions[(regions[:, 2:] > regions[:, :2]).all(1)]
        contains = _compute_containment(self.tiles, regions)
        selected = np.zeros(len(self.tiles), bool)
        uncovered = np.ones(len(regions), bool)
        seam_windows = []
        while uncovered.any():
            index = uncovered.argmax()
            if contains[:, index].any():
                tile = (contains[:, index] * contains[:, uncovered].sum(1)).argmax()
                selected[tile] = True
                uncovered &= ~contains[tile]
            else:
                center = (regions[index, :2] + regions[index, 2:]) / 2
                corner = np.clip(center - tile_size / 2, 0, frame_size - tile_size).astype(np.int64)
                seam_windows.append(np.concatenate([corner, corner + tile_size])[None])
                uncovered &= ~_compute_containment(seam_windows[-1], regions)[0]
                uncovered[index] = False
        return selected, seam_windows


def _compute_containment(windows: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return a (windows, regions) mask of whether the window contains the whole region."""
    return np.all((windows[:, None, :2] <= regions[:, :2]) & (windows[:, None, 2:] >= regions[:, 2:]), axis=2)
