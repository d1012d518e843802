"""Networks and losses. `uav_detr.register` imports every module here."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
