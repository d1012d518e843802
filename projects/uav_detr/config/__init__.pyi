from .checkpoint_config import sanitize_config, sanitize_model_config
from .errors import wrap_config_errors
from .loader import CONFIG_DIRECTORY, find_config, read_config
from .overrides import Overrides
from .pretrained import skip_pretrained
from .queries import fit_queries
from .registry import register_parts
from .resolve import DEFAULT_HOOKS, load_config, uses_drone_runner

__all__ = [
    "CONFIG_DIRECTORY",
    "DEFAULT_HOOKS",
    "Overrides",
    "find_config",
    "fit_queries",
    "load_config",
    "read_config",
    "register_parts",
    "sanitize_config",
    "sanitize_model_config",
    "skip_pretrained",
    "uses_drone_runner",
    "wrap_config_errors",
]
