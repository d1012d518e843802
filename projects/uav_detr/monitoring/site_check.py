"""`watch --check`: open each camera, save one frame with its masks drawn, and post a test event."""

import base64
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..media import POLL_INTERVAL, Video, encode_image, submit_in_daemon_thread
from ..utils import OutputManifest, make_unique_names
from .camera_worker import CameraWorker, describe_exception
from .event_log import make_record
from .health import is_black
from .recorder import MANIFEST_OWNER
from .scheduler import MAX_OPEN_FILES
from .site_config import Camera
from .snapshots import make_file_stem
from .webhook_client import WebhookClient

log = logging.getLogger(__name__)
CHECK_DIRECTORY = "check"


def check_site(
    workers: Sequence[CameraWorker],
    directory: Path,
    client: WebhookClient | None,
    include_snapshot: bool,
    stop: threading.Event,
) -> tuple[dict[str, str], list[str]]:
    """Try each camera and the webhook once. Return each saved frame's path by camera, and the failure messages.

    It takes no lock and logs no event, so a running `watch` is unaffected.
    """
    images: dict[str, str] = {}
    failures: list[str] = []
    site_manifest = OutputManifest(directory, MANIFEST_OWNER)
    manifest = OutputManifest(directory / CHECK_DIRECTORY, MANIFEST_OWNER)
    stems = make_unique_names([make_file_stem(worker.camera.name) for worker in workers])
    paths = {worker: manifest.directory / f"{stem}.jpg" for worker, stem in zip(workers, stems, strict=True)}
    manifest.check(paths.values())
    jpeg = None
    for start in range(0, len(workers), MAX_OPEN_FILES):
        futures = {worker: _start_reading(worker.camera) for worker in workers[start : start + MAX_OPEN_FILES]}
        while wait(futures.values(), POLL_INTERVAL).not_done:
            if stop.is_set():
                return images, failures
        for worker, future in futures.items():
            worker.restore_masks(site_manifest)
            try:
                jpeg = encode_image(_analyze_image(worker, future.result()), ".jpg")
            except Exception as error:
                worker.status.trouble = describe_exception(error)
                failures.append(f"camera {worker.camera.name}: {worker.status.trouble}")
                manifest.remove(paths[worker])
                continue
            manifest.write(paths[worker], jpeg)
            worker.status.frames = 1
            images[worker.camera.name] = str(paths[worker])
    if client:
        record = make_record({"event": "test"})
        if include_snapshot:
            record["snapshot_base64"] = base64.b64encode(jpeg).decode() if jpeg else None
        result = client.post(record)
        if result.error:
            failures.append(f"webhook {client.name}: {result.error}")
        else:
            log.info("webhook %s: the test event was delivered", client.name)
    return images, failures


def _start_reading(camera: Camera) -> Future[np.ndarray]:
    """Return the future first frame of a camera."""

    def read_first_frame() -> np.ndarray:
        options = camera.settings.connection_options
        with Video(camera.source, options) as video, closing(video.iter_frames()) as frames:
            image = next(frames).image
            if not camera.source.is_file and next(frames, None) is None:
                raise UserError("it serves a single image, not a stream")
            return image

    return submit_in_daemon_thread(read_first_frame)


def _analyze_image(worker: CameraWorker, image: np.ndarray) -> np.ndarray:
    """Run the camera's pipeline on a frame, and return it with the masks and the detections drawn."""
    image = worker.rotate_image(image)
    result = worker.follower(image, 0.0)
    if not len(result) and is_black(image):
        raise UserError("its frame is black")
    return result.draw(worker.box_filter.draw_masks(image))
