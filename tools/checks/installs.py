"""Install the package as users do, in new environments outside the checkout, and use it there.

    python tools/checks/installs.py [wheel] [sdist] [git] [--stacks] [--lowest] [--board] [--fresh]

`git` installs the last commit. `--stacks` goes on to other people's environments: mmengine 0.10.7, the OneDL line of
the packages, and a copy of the package inside an MMDetection tree. `--lowest` trains and exports with every requirement
at the lowest version that we allow. `--board` predicts and watches with only requirements/board.txt, at the newest
versions that it allows. A warning from any command is a failure. Requirements that this environment has are linked and
not installed again, unless you give `--fresh`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from _link_packages import link_packages

ROOT = Path(__file__).resolve().parents[2]
PINNED = ["-c", ROOT / "requirements" / "constraints.txt"] * (sys.version_info[:2] == (3, 11))
ORIGINAL = ["mmdet", "mmcv-lite", "mmengine"]
ONEDL = ["onedl-mmdetection", "onedl-mmcv", "onedl-mmengine"]
STACKS = {"mmengine 0.10.7": ["mmdet==3.3.0", "mmcv-lite==2.1.0", "mmengine==0.10.7"], "OneDL": ONEDL}
SOURCES = ("wheel", "sdist", "git")
CONFIG = "fur-detr-s_dut"
SMALL = ["--img-size=64", "--batch-size=4"]
PREDICT = ["predict", "scenes/**/*.jpg", "--threshold=0"]
RELEASED = ROOT / "tests" / "compat" / "releases" / "0.1.0.tar.xz"
FEW_SCENES = """
from pathlib import Path
from uav_detr.datasets.synthetic.scenes import write_scenes
write_scenes(Path("scenes"), {"train": 8, "val": 4}, 96, 128, (16, 40))
"""
SHORT_CLIP = """
from pathlib import Path
from uav_detr.datasets.synthetic.video import ApproachVideo
from uav_detr.media.video_writer import VideoWriter
video, writer = ApproachVideo(720, 1280, 50, (60, 80), drones=1), VideoWriter(Path("clip.mp4"), 6)
for index in range(0, 50, 5):
    writer.write(video.render_frame(index)[0], index / 30)
writer.close()
"""
# Several commands in one process, as each new one would import PyTorch and MMDetection again.
COMMANDS = """
import json, sys
from uav_detr.cli import main
for command in json.loads(sys.argv[1]):
    if main([*command, "--json"]):
        sys.exit(f"uav-detr {command[0]} failed")
"""
# Packages are installed without bytecode, so Python must cache that of the modules that it imports.
REMOVED_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
START_TIME = time.monotonic()
WARNING_PATTERN = re.compile(r"Warning|WARNING|Traceback")


def run_command(*command: object, directory: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {key: value for key, value in os.environ.items() if key not in REMOVED_VARIABLES}
    environment |= {"OMP_NUM_THREADS": "1", **variables}  # other checks run in parallel
    process = subprocess.run(list(map(str, command)), cwd=directory, env=environment, capture_output=True, text=True)
    check(not process.returncode, f"{' '.join(map(str, command))} failed:\n{process.stdout}{process.stderr}")
    return process


def read_requirements(*names: str) -> list[str]:
    lines = (line for name in names for line in (ROOT / "requirements" / f"{name}.txt").read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def pin_lowest(requirement: str) -> str:
    floor = re.match(r"([\w-]+)[>=]=([^,]+)", requirement)
    check(floor, f"the requirement {requirement} states no lowest version")
    return f"{floor[1]}=={floor[2]}"


def check(condition: object, message: str) -> None:
    if not condition:
        sys.exit(message)


class Environment:
    """A new virtual environment, and a working directory beside it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.python = directory / "env" / "bin" / "python"
        directory.mkdir()
        run_command(sys.executable, "-m", "venv", "--without-pip", "env", directory=directory)

    def run_pip(self, *arguments: object) -> str:
        """Run this process's pip, which is newer and faster than the bundled one, and return its output."""
        pip = sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", self.python
        return run_command(*pip, *arguments, directory=self.directory).stdout

    def install(self, *arguments: object) -> None:
        self.run_pip("install", "--no-compile", *arguments)

    def use_headless_opencv(self) -> None:
        """Replace OpenCV by its headless build, as the manual does for a server."""
        self.run_pip("uninstall", "--yes", "opencv-python")
        self.install("--force-reinstall", "--no-deps", "opencv-python-headless")

    def link_requirements(self) -> None:
        link_packages(read_requirements("runtime", "openmmlab"), next(self.directory.glob("env/lib/*/site-packages")))

    def run_quietly(self, *command: object) -> list[dict]:
        """Run a command that must print no warning, and return its JSON lines."""
        process = run_command(*command, directory=self.directory)
        check(
            not WARNING_PATTERN.search(process.stderr),
            f"uav-detr printed a warning in {self.directory.name}:\n{process.stderr}",
        )
        return [json.loads(line) for line in process.stdout.splitlines()]

    def run_cli(self, *commands: list[str]) -> list[dict]:
        return self.run_quietly(self.python, "-c", COMMANDS, json.dumps(commands))

    def write_scenes(self) -> None:
        run_command(self.python, "-c", FEW_SCENES, directory=self.directory)

    def check_first_use(self) -> None:
        (demo,) = self.run_quietly(self.python.with_name("uav-detr"), "demo", "--minutes=0.1", "--json")
        check((self.directory / demo["work_dir"] / "train" / "report.html").exists(), "the demo left no report")
        self.write_scenes()
        (summary,) = self.run_cli(PREDICT)
        check(summary["frames"] == 12 and summary["detections"], f"the shipped weights gave {summary}")

    def install_stack(self, packages: list[str], wheel: Path) -> None:
        """Install `packages` as an existing stack, and then add ours as the manual describes."""
        self.run_pip("uninstall", "--yes", "uav-detr", *ORIGINAL, *ONEDL)
        self.install(*packages)
        self.use_headless_opencv()
        before = self.run_pip("list", "--format=freeze")
        (self.directory / "keep.txt").write_text(before)
        self.install("-c", "keep.txt", "-r", ROOT / "requirements" / "runtime.txt")
        self.install("--no-deps", wheel)
        check({*before.split()} <= {*self.run_pip("list", "--format=freeze").split()}, "the install changed the stack")

    def train_resume_and_test(self, name: str, *extra_commands: list[str]) -> list[dict]:
        """Train, resume and test, and return the results of `extra_commands`."""
        _, resumed, tested, *results = self.run_cli(
            ["train", CONFIG, "--data=scenes", f"--work-dir={name}", "--epochs=1", *SMALL],
            ["train", CONFIG, f"--work-dir={name}", "--resume", "--epochs=2"],
            ["test", f"{name}/best.pth"],
            *extra_commands,
        )
        check(resumed["steps"] == 4, f"resuming gave {resumed['steps']} steps")
        check(abs(tested["AP"] - resumed["AP"]) < 1e-6, "test and validation disagree")
        return results

    def install_lowest_versions(self, wheel: Path) -> None:
        """Install with uv, which fetches and unpacks that version of PyTorch several times as fast as pip."""
        pins = list(map(pin_lowest, read_requirements("runtime", "openmmlab", "extras/onnx", "extras/openvino")))
        headless = next(pin for pin in pins if pin.startswith("opencv-python=")).replace("==", "-headless==")
        for arguments in (
            ["install", wheel, *pins],
            ["uninstall", "opencv-python"],
            ["install", "--no-deps", headless],
        ):
            run_command(
                sys.executable, "-m", "uv", "pip", *arguments, "--python", self.python, directory=self.directory
            )

    def train_and_export(self) -> None:
        self.write_scenes()
        with tarfile.open(RELEASED) as archive:  # four steps leave a DETR's scores independent of the image
            (self.directory / "released.pth").write_bytes(archive.extractfile("plus/best.pth").read())
        fine_tune = ["train", "fur-detr-nano_dut", "--load-from=fur-detr-nano", "--data=scenes", "--epochs=1", *SMALL]
        summary, counted, _, onnx, openvino = self.train_resume_and_test(
            "run",
            PREDICT,
            ["flops", "zy-detr-s_visdrone", "--shape=64"],
            [*fine_tune, "--work-dir=second"],
            ["export", "second/best.pth", "--format=onnx"],
            ["export", "released.pth", "--format=openvino", "--precision=int8", "--data=scenes"],
        )
        check(summary["detections"] and counted["params"], f"predict gave {summary}, and flops {counted}")
        check(onnx["difference"] and openvino["difference"], f"not compared with PyTorch: {onnx}, {openvino}")

    def train_in_a_tree(self) -> None:
        """Train with the package uninstalled, using the script from MMDetection's wheel."""
        self.run_pip("uninstall", "--yes", "uav-detr")
        tree = self.directory / "mmdetection"
        shutil.copytree(next(self.directory.glob("env/lib/*/site-packages/mmdet/.mim/tools")), tree / "tools")
        shutil.copytree(ROOT / "projects" / "uav_detr", tree / "projects" / "uav_detr")
        shutil.copytree(ROOT / "configs", tree / "projects" / "uav_detr" / "configs")
        shutil.copytree(self.directory / "scenes", tree / "data" / "DUT-Anti-UAV")
        config = "projects/uav_detr/configs/fur_detr/fur-detr-demo_scenes.py"
        roots = [f"{stage}_dataloader.dataset.data_root=data/DUT-Anti-UAV" for stage in ("train", "val", "test")]
        options = "--cfg-options", "train_cfg.max_epochs=1", *roots
        run_command(self.python, "tools/train.py", config, *options, directory=tree, PYTHONPATH="projects")
        check((tree / "work_dirs" / "fur-detr-demo_scenes" / "best.pth").exists(), "the stock script left no weights")


def log_success(name: str) -> None:
    print(f"{name}: passed, after {time.monotonic() - START_TIME:.0f} s", flush=True)


def build_distributions(directory: Path) -> tuple[Path, Path]:
    """Return the sdist and the wheel built from it. A build writes into its source tree, so it gets a copy."""
    listing = run_command("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", directory=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            target = directory / "source" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target)
    run_command(sys.executable, "-m", "build", "--outdir", directory, "source", directory=directory)
    return next(directory.glob("*.tar.gz")), next(directory.glob("*.whl"))


def check_lowest(directory: Path, wheel: Path) -> None:
    environment = Environment(directory)
    environment.install_lowest_versions(wheel)
    environment.train_and_export()
    log_success("the lowest versions")


def check_board(directory: Path, wheel: Path) -> None:
    environment = Environment(directory)
    # Without the constraints file, so that a new release of PyAV, OpenCV or ONNX Runtime fails here and not for users.
    environment.install("-r", ROOT / "requirements" / "board.txt")
    environment.install("--no-deps", wheel)
    check("torch" not in environment.run_pip("list"), "the board's requirements bring PyTorch")
    environment.write_scenes()
    run_command(environment.python, "-c", SHORT_CLIP, directory=directory)
    images, clip = environment.run_cli(PREDICT, ["predict", "clip.mp4", "--track", "--tile", "--threshold=0"])
    check(images["frames"] == 12 and clip["frames"] == 10 and clip["tracks"], f"predict gave {images}, {clip}")
    environment.run_cli(["watch", "clip.mp4", "--threshold=0.3", "--out=alerts"])
    check('"start"' in (directory / "alerts" / "events.jsonl").read_text(), "watch raised no alert")
    log_success("on a board")


def check_source(directory: Path, source: str | Path, fresh: bool) -> Environment:
    shutil.rmtree(directory, ignore_errors=True)
    environment = Environment(directory)
    if not fresh:
        environment.link_requirements()
    environment.install(*PINNED, source)
    environment.use_headless_opencv()
    environment.check_first_use()
    return environment


def check_stacks(environment: Environment, wheel: Path) -> None:
    environment.train_in_a_tree()
    log_success("in an MMDetection tree")
    for index, (stack, packages) in enumerate(STACKS.items()):
        environment.install_stack(packages, wheel)
        environment.train_resume_and_test(f"run-{index}")
        log_success(stack)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", metavar="SOURCE")
    for flag in ("--stacks", "--lowest", "--board", "--fresh"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    if not set(args.sources) <= set(SOURCES):
        parser.error(f"SOURCE must be one of {', '.join(SOURCES)}, got {' '.join(args.sources)}")
    if not args.sources and (args.stacks or not (args.lowest or args.board)):
        parser.error("SOURCE is required, unless only --lowest or --board is given")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sdist, wheel = build_distributions(scratch)
        sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}
        for source in args.sources:
            environment = check_source(scratch / "environment", sources[source], args.fresh)
            log_success(source)
        if args.stacks:
            check_stacks(environment, wheel)
        if args.board:
            check_board(scratch / "board", wheel)
        if args.lowest:
            check_lowest(scratch / "lowest", wheel)


if __name__ == "__main__":
    main()
