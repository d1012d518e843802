"""Watch cameras or videos, with one alert for each drone."""

import argparse
import threading
from dataclasses import asdict
from typing import TYPE_CHECKING

from ..utils import stop_on_signal
from ..weights import DEFAULT_CHECKPOINT
from ._errors import EXIT_INTERRUPTED
from ._options import add_device_option, add_optics_options, add_tile_option, parse_positive_float
from ._output import CommandOutput, add_json_option

if TYPE_CHECKING:
    from ..api.watch import WatchSummary

COMMAND_ARGUMENTS = ("command", "run", "sources", "json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = "stream URLs, camera numbers, videos and directories of them; or one site file, SITE.yaml"
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help=sources)
    check = "test the site and exit: save a frame of each camera with its masks drawn, and post a test event"
    parser.add_argument("--check", action="store_true", help=check)

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", help="for events.jsonl, which is continued, and the snapshots")
    add("--webhook", metavar="URL", help="also post each event there, as JSON")
    add(
        "--webhook-snapshot", action="store_true", default=None, help="put the snapshot in each start's post, in base64"
    )
    add(
        "--max-disk-mb",
        type=parse_positive_float,
        metavar="MB",
        help="disk limit, which --out remembers (at first 1000)",
    )
    add_json_option(parser)

    group = parser.add_argument_group("model")
    add = group.add_argument
    add("--model", help=f"a checkpoint or an exported file (default: {DEFAULT_CHECKPOINT.stem})")
    add_device_option(group, None)
    add("--precision", help="fp32, bf16 or fp16; default: the runtime's choice")

    group = parser.add_argument_group("every camera (a site file gives each its own, and masks)")
    add = group.add_argument
    add("--threshold", type=float, metavar="SCORE", help="default: the model's own")
    add("--classes", nargs="+", metavar="NAME", help="those that alert (default: all but birds, airplanes and such)")
    add("--confirm", type=parse_positive_float, metavar="SECONDS", help="of evidence before an alert (default 1)")
    add(
        "--gap",
        type=parse_positive_float,
        metavar="SECONDS",
        help="without the drone before its event ends (default 5)",
    )
    add("--min-size", type=parse_positive_float, metavar="PIXELS", help="ignore boxes whose longer side is shorter")
    add("--max-size", type=parse_positive_float, metavar="PIXELS", help="ignore boxes whose longer side is longer")
    add_tile_option(group)
    add(
        "--max-fps",
        type=parse_positive_float,
        metavar="RATE",
        help="analyze at most this many frames per second of each",
    )
    add_optics_options(group)
    add("--rotate", type=int, choices=(0, 90, 180, 270), help="rotate frames clockwise by these degrees")
    add("--transport", choices=("auto", "tcp", "udp"), help="for RTSP; auto (default) tries TCP, then UDP")
    add("--certificate", metavar="PEM", help="trust this TLS certificate, whichever host it names")


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.watch import watch

    settings = {name: value for name, value in vars(args).items() if name not in COMMAND_ARGUMENTS}
    with stop_on_signal(stop := threading.Event()):
        summary = watch(args.sources, stop=stop, take_over_process=True, **settings)
    status = EXIT_INTERRUPTED if summary.stopped_early else int(bool(summary.failures))
    return CommandOutput(_format_check(summary) if args.check else _format_summary(summary), asdict(summary), status)


def _format_check(summary: "WatchSummary") -> str:
    lines = [f"ok      camera {name}: {path}" for name, path in summary.images.items()]
    return "\n".join(lines + [f"FAILED  {failure}" for failure in summary.failures])


def _format_summary(summary: "WatchSummary") -> str:
    lines = [
        f"{name}: frames {camera.frames}, alerts {camera.events}" + (f"; {camera.trouble}" if camera.trouble else "")
        for name, camera in summary.cameras.items()
    ]
    lines.append(f"Alerts: {summary.events} in {summary.seconds:.1f} s" + ", stopped early" * summary.stopped_early)
    if summary.undelivered:
        lines.append(f"Events that the webhook has not taken: {summary.undelivered}")
    return "\n".join([*lines, f"Events: {summary.out}"])
