from .camera_worker import CameraStatus, CameraWorker
from .event_log import EventRecord
from .recorder import Recorder
from .scheduler import run_workers
from .site_check import check_site
from .site_config import SiteSettings, load_site
from .webhook import WebhookSender
from .webhook_client import WebhookClient

__all__ = [
    "CameraStatus",
    "CameraWorker",
    "EventRecord",
    "Recorder",
    "SiteSettings",
    "WebhookClient",
    "WebhookSender",
    "check_site",
    "load_site",
    "run_workers",
]
