"""Add synthetic clutter images, rendered sprites and distractor sprites to the set that make_data.py wrote."""

import argparse
from functools import lru_cache, partial
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
from clutter import render_clutter_image, render_distractor
from drawing import CLASS_FRACTIONS, render_sprite
from set_index import DISTRACTOR_LABEL, ImageEntry, SpriteEntry, read_indexes, write_index

SPRITES_PER_IMAGE = 3
SPRITE_SIDE_RANGE = (40, 110)
# The probability that a texture is one of the photographs. The others are images of DUT-Anti-UAV.
PHOTOGRAPH_PROBABILITY = 0.45


@lru_cache
def list_textures(directory: Path) -> tuple[list[ImageEntry], list[ImageEntry]]:
    """Return the photographs, and the images of DUT-Anti-UAV whose drones are small enough to paint out."""
    images, _ = read_indexes(directory)
    photographs = [entry for entry in images if entry.source == "photographs"]
    frames = [entry for entry in images if entry.source.startswith("dut") and entry.height > 600]
    return photographs, [entry for entry in frames if all(box[2] - box[0] < 100 for box in entry.boxes)]


def load_texture(directory: Path, rng: np.random.Generator) -> np.ndarray:
    """Return a random image, with its objects painted over in the mean color."""
    photographs, frames = list_textures(directory)
    entries = photographs if rng.random() < PHOTOGRAPH_PROBABILITY else frames
    entry = entries[rng.integers(len(entries))]
    image = cv2.resize(cv2.imread(str(directory / entry.path)), (entry.width, entry.height))
    for box in entry.boxes:
        left, top, right, bottom = np.add(box, (-6, -6, 6, 6)).clip(0).astype(int)
        image[top:bottom, left:right] = image[top:bottom, left:right].mean((0, 1))
    # The upper half of a frame is mostly sky.
    return image[entry.height // 2 :] if entry.boxes else image


def write_items(directory: Path, seed: int, index: int) -> tuple[ImageEntry, list[SpriteEntry]]:
    """Write clutter image number `index`, a distractor and `SPRITES_PER_IMAGE` sprites. Return their entries."""
    rng = np.random.default_rng([seed, index])
    texture = load_texture(directory, rng)
    image = render_clutter_image(load_texture(directory, rng), texture, rng)
    image_entry = ImageEntry(f"synthetic/{index:05d}.jpg", "clutter", image.shape[1], image.shape[0], scale=1.0)
    cv2.imwrite(str(directory / image_entry.path), image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])

    rendered = [("distractor", DISTRACTOR_LABEL, *render_distractor(texture, rng))]
    for label in rng.choice(len(CLASS_FRACTIONS), SPRITES_PER_IMAGE, p=CLASS_FRACTIONS).tolist():
        rendered.append(("rendered", label, *render_sprite(label, rng.uniform(*SPRITE_SIDE_RANGE), rng)))
    sprite_entries = []
    for sprite_index, (source, label, pixels, box) in enumerate(rendered):
        path = f"synthetic/{index:05d}-{sprite_index}.png"
        cv2.imwrite(str(directory / path), pixels)
        sprite_entries.append(SpriteEntry(path, source, label, box.round(2).tolist(), max_scale=1.3))
    return image_entry, sprite_entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the set's train directory")
    parser.add_argument("--count", type=int, default=1500, help="the number of clutter images")
    parser.add_argument("--workers", type=int, help="the number of processes; by default one for each core")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    (args.directory / "synthetic").mkdir(exist_ok=True)
    with Pool(args.workers, cv2.setNumThreads, (0,)) as pool:
        items = pool.map(partial(write_items, args.directory, args.seed), range(args.count), chunksize=8)
    images = [image for image, _ in items]
    write_index(args.directory / "synthetic.json", images, [sprite for _, sprites in items for sprite in sprites])


if __name__ == "__main__":
    main()
