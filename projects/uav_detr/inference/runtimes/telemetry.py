"""The opt-out from the telemetry that the runtimes send by default."""

import os

# Each library reads its variable on import. NNCF has no opt-out other than the variable meant for its CI.
OPT_OUT_VARIABLES = ("OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI", "ORT_DISABLE_TELEMETRY")


def disable_telemetry() -> None:
    os.environ.update(dict.fromkeys(OPT_OUT_VARIABLES, "1"))
