"""Run `uav-detr watch` for a long time on H.264 streams from 127.0.0.1, with injected faults, and check its output.

In every stream a drone comes and goes once in each cycle. One camera stalls periodically, one disconnects
periodically, and the webhook is down. Finally the process is killed during an alert and restarted. The streams are
encoded beforehand, so serving them costs little.

    python tools/benchmarks/soak.py --model model.xml --minutes 20 [--clip drone.mp4]
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import psutil

from uav_detr.datasets.synthetic.scenes import draw_drone

PASSWORD = "not-to-be-logged"
# Seconds. The drone is there at the start of each cycle, and the rest is longer than the gap that ends an event.
CYCLE_SECONDS = 20
DRONE_SECONDS = 8
# The two faulty cameras are down in one of this many cycles, starting with the second.
FAULT_PERIOD = 4
STALLS = "stalls"
DROPS = "drops"
STARTUP_SECONDS = 180
MIN_FRAME_RATIO = 0.9
MAX_MEMORY_GROWTH = 0.05


def generate_frames(size: tuple[int, int], rate: int, clip: Path | None) -> Iterator[np.ndarray]:
    """Yield the frames of one cycle."""
    height, width = size
    sky = np.linspace((225, 190, 150), (240, 225, 210), height)[:, None].repeat(width, 1).astype(np.uint8)
    count = 0
    if clip:
        with av.open(str(clip)) as video:
            for count, frame in enumerate(islice(video.decode(video=0), DRONE_SECONDS * rate), 1):  # noqa: B007
                yield cv2.resize(frame.to_ndarray(format="bgr24"), (width, height))
    else:
        for count in range(1, DRONE_SECONDS * rate + 1):
            image = sky.copy()
            center = np.array([width * (0.3 + 0.03 * count / rate), height * 0.4])
            draw_drone(image, np.random.default_rng(0), center, width / 16)
            yield image
    yield from [sky] * (CYCLE_SECONDS * rate - count)


def encode_cycle(path: Path, size: tuple[int, int], rate: int, clip: Path | None) -> None:
    """Encode as a camera does: a key frame each second, no B frames, and 4 Mbit/s at 1080p and 25 fps."""
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 5, (*size, 3), np.uint8) for _ in range(7)]  # without it, decoding would cost nothing
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "x264-params": f"keyint={rate}:scenecut=0:bframes=0"}
        stream = container.add_stream("libx264", rate, options)
        encoder = stream.codec_context
        encoder.height, encoder.width = size
        encoder.pix_fmt = "yuv420p"
        encoder.bit_rate = round(4e6 * size[0] * size[1] * rate / (1080 * 1920 * 25))
        for index, image in enumerate(generate_frames(size, rate, clip)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.add(image, noise[index % 7]), "bgr24")))
        container.mux(stream.encode(None))


class CameraServer(ThreadingHTTPServer):
    """Serves the same frame of the cycle on every stream. Faults are injected from `epoch`, the start of a cycle."""

    def __init__(self, cycle: Path, rate: int, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), StreamHandler)
        self.cycle = cycle
        self.rate = rate
        self.start_time = time.time()
        self.epoch = float("inf")
        self.deadline = self.start_time + seconds
        with av.open(str(cycle)) as video:
            self.packets = [bytes(packet) for packet in video.demux(video=0) if packet.size]

    def get_next_cycle_time(self) -> float:
        return self.start_time + CYCLE_SECONDS * (1 + (time.time() - self.start_time) // CYCLE_SECONDS)

    def is_fault_active(self) -> bool:
        return time.time() > self.epoch and (time.time() - self.epoch) // CYCLE_SECONDS % FAULT_PERIOD == 1


class StreamHandler(BaseHTTPRequestHandler):
    server: CameraServer
    timeout = 30

    def do_GET(self) -> None:
        server = self.server
        name = self.path.strip("/")
        if name == DROPS and server.is_fault_active():
            return
        self.send_response(200)
        self.end_headers()
        with (
            suppress(OSError, av.FFmpegError),
            av.open(str(server.cycle)) as template,
            av.open(self.wfile, "w", format="mpegts", options={"flush_packets": "1"}) as output,
        ):
            stream = output.add_stream_from_template(template.streams.video[0])
            first = server.rate * (1 + int(time.time() - server.start_time))
            for index in range(first, round(server.rate * (server.deadline - server.start_time))):
                time.sleep(max(0.0, server.start_time + index / server.rate - time.time()))
                if server.is_fault_active() and name == DROPS:
                    return
                if not (server.is_fault_active() and name == STALLS):
                    packet = av.Packet(server.packets[index % len(server.packets)])
                    packet.stream = stream
                    packet.time_base = Fraction(1, server.rate)
                    packet.pts = packet.dts = index
                    output.mux(packet)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def start_watch(arguments: list[str], messages: Path) -> Iterator[subprocess.Popen]:
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    with messages.open("ab") as file:
        command = [sys.executable, "-m", "uav_detr", "watch", *arguments]
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def read_events(out: Path) -> list[dict]:
    """Return the logged events. Raise if a line is incomplete."""
    return [json.loads(line) for line in (out / "events.jsonl").read_bytes().splitlines()]


def wait_for_status(process: subprocess.Popen, out: Path) -> None:
    for _ in range(STARTUP_SECONDS):
        if (out / "status.json").exists():
            return
        if process.poll() is not None:
            break
        time.sleep(1)
    sys.exit(f"watch did not start; see {out.parent / 'messages.txt'}")


def run_soak(
    server: CameraServer, arguments: list[str], out: Path, cycles: int
) -> tuple[list[float], dict, list[dict], int]:
    """Return the memory each second in MiB, the status and events at the kill, and the restart's exit status."""
    messages = out.parent / "messages.txt"
    memory = []
    with start_watch(arguments, messages) as process:
        wait_for_status(process, out)
        server.epoch = server.get_next_cycle_time()
        time.sleep(server.epoch - time.time())
        for second in range(cycles * CYCLE_SECONDS + DRONE_SECONDS - 1):
            if process.poll() is not None:
                sys.exit(f"watch ended by itself; see {messages}")
            memory.append(psutil.Process(process.pid).memory_info().rss / 2**20)
            time.sleep(max(0.0, server.epoch + second + 1 - time.time()))
    status = json.loads((out / "status.json").read_bytes())
    events = read_events(out)
    (out / "status.json").unlink()
    with start_watch(arguments, messages) as process:
        wait_for_status(process, out)
        time.sleep(server.get_next_cycle_time() + DRONE_SECONDS - time.time())
        process.terminate()
        return memory, status, events, process.wait(60)


def check_cameras(events: list[dict], status: dict, epoch: float, cycles: int) -> Iterator[tuple[bool, str]]:
    names = list(status["cameras"])
    healthy = [name for name in names if name not in (STALLS, DROPS)]
    frames = [status["cameras"][name]["frames"] for name in healthy]
    rate = statistics.mean(status["cameras"][name]["fps"] for name in healthy)
    frame_ratio = min(frames) / max(frames)
    yield (
        frame_ratio >= MIN_FRAME_RATIO,
        f"frames of the healthy cameras: {frames}; min / max {frame_ratio:.3f}, {rate:.1f} fps",
    )

    logged = Counter(
        (event["camera"], event["event"], (datetime.fromisoformat(event["clock"]).timestamp() - epoch) // CYCLE_SECONDS)
        for event in events
    )
    fault_cycles = range(1, cycles, FAULT_PERIOD)
    expected = [
        (name, kind, cycle)
        for name in names
        for kind in ("start", "end")
        for cycle in range(cycles)
        if name in healthy or cycle not in fault_cycles
    ]
    expected += [(name, "lost", cycle) for name in (STALLS, DROPS) for cycle in fault_cycles]
    expected += [(name, "back", cycle + 1) for name in (STALLS, DROPS) for cycle in fault_cycles if cycle + 1 < cycles]
    missing = [key for key in expected if not logged[key]]
    extra = [key for key in logged - Counter(expected) if 0 <= key[2] < cycles]
    yield not missing, f"missing from the log: {len(missing)} of {len(expected)} events {missing[:5]}"
    yield not extra, f"events that should not be there: {len(extra)} {extra[:5]}"


def check_restart(before: list[dict], after: list[dict], exit_status: int) -> Iterator[tuple[bool, str]]:
    is_numbered = [event["id"] for event in after] == list(range(1, len(after) + 1))
    yield (
        is_numbered and after[: len(before)] == before,
        f"{len(before)} whole lines at the kill, {len(after)} at the end",
    )
    starts, ends = ([event["track"] for event in after if event["event"] == kind] for kind in ("start", "end"))
    closed = sum(event.get("reason") == "restart" for event in after)
    new = sum(event["event"] == "start" for event in after[len(before) :])
    is_paired = sorted(starts) == sorted(ends) == sorted(set(starts))
    yield is_paired and closed > 0 and new > 0, f"the restart ended {closed} open events and started {new}"
    yield exit_status == 0, f"exit status after SIGTERM: {exit_status}"


def check_memory(memory: list[float]) -> tuple[bool, str]:
    """Compare the last fifth of the run with the second. The first is the warm-up."""
    fifths = [statistics.median(part) for part in np.array_split(memory, 5)]
    text = f"memory in each fifth of the run: {', '.join(f'{value:.0f}' for value in fifths)} MiB"
    return fifths[-1] <= (1 + MAX_MEMORY_GROWTH) * fifths[1], f"{text}; peak {max(memory):.0f}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", help="default: the shipped detector")
    add("--clip", type=Path, help="a video of one drone, to show in place of a drawn one")
    add("--minutes", type=float, default=20, help="before the kill; 1 or more")
    add("--cameras", type=int, default=8, help="3 or more")
    add("--size", type=int, nargs=2, default=(1080, 1920), metavar=("HEIGHT", "WIDTH"))
    add("--rate", type=int, default=25, help="frames a second of each stream")
    args = parser.parse_args()
    if args.cameras < 3 or args.minutes < 1:
        parser.error("--cameras must be >= 3 and --minutes >= 1")
    return args


def main() -> int:
    args = parse_arguments()
    directory = Path(tempfile.mkdtemp(prefix="soak-"))
    cycles = round(args.minutes * 60 / CYCLE_SECONDS)
    model = ["--model", args.model] if args.model else []
    out = directory / "out"
    print(f"Working in {directory}", flush=True)
    encode_cycle(cycle := directory / "cycle.ts", tuple(args.size), args.rate, args.clip)
    with start_watch(
        [str(cycle), "--out", str(directory / "trial"), "--max-fps", "5", *model], directory / "messages.txt"
    ) as trial:
        if trial.wait(600) or [event["event"] for event in read_events(directory / "trial")] != ["start", "end"]:
            sys.exit("As a file, one cycle does not give exactly one event with this model; try another --clip")

    seconds = (cycles + 4) * CYCLE_SECONDS + 2 * STARTUP_SECONDS
    with CameraServer(cycle, args.rate, seconds) as server, socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))  # held, so that nothing else takes the port, and never listening
        names = [STALLS, DROPS, *(f"healthy-{number}" for number in range(1, args.cameras - 1))]
        host = f"http://user:{PASSWORD}@127.0.0.1"
        cameras = {name: f"{host}:{server.server_port}/{name}" for name in names}
        site = {"out": "out", "webhook": f"{host}:{closed_port.getsockname()[1]}/", "cameras": cameras}
        (directory / "site.yaml").write_text(json.dumps(site))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            memory, status, events, exit_status = run_soak(server, [str(directory / "site.yaml"), *model], out, cycles)
        finally:
            server.shutdown()

    written = [directory / "messages.txt", *(path for path in out.rglob("*") if path.is_file())]
    leaks = [str(path) for path in written if PASSWORD.encode() in path.read_bytes()]
    checks = [check_memory(memory), *check_cameras(events, status, server.epoch, cycles)]
    checks += [*check_restart(events, read_events(out), exit_status), (not leaks, f"files with the password: {leaks}")]
    print("\n".join(f"{'ok    ' if is_met else 'FAILED'} {text}" for is_met, text in checks))
    return int(not all(is_met for is_met, _ in checks))


if __name__ == "__main__":
    sys.exit(main())
