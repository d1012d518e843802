"""The options that several commands share."""

import argparse
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ..config import Overrides

Number = TypeVar("Number", int, float)
# A parser, or one of its argument groups.
OptionGroup = argparse._ActionsContainer
CONFIG_HELP = "a config file, the name of a shipped one such as fur-detr_dut, or mmdet::DIRECTORY/FILE.py"


def _make_positive_parser(number_type: type[Number]) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        if not 0 < number_type(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be > 0, got {text}")
        return number_type(text)

    parse.__name__ = number_type.__name__  # argparse puts it in its message
    return parse


parse_positive_int = _make_positive_parser(int)
parse_positive_float = _make_positive_parser(float)


def parse_image_size(text: str) -> tuple[int, int]:
    """Return the height and width."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdigit() for side in sides):
        raise argparse.ArgumentTypeError(f"expected a side such as 640, or HEIGHTxWIDTH such as 384x640, got {text}")
    return int(sides[0]), int(sides[-1])


def _check_key_value(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text}")
    return text


def add_data_options(group: OptionGroup, *, multiple: bool = True, required: bool = False) -> None:
    """Add --data, which is a list if `multiple`, and --format."""
    repeat_help = ", or a directory of images without objects; repeat it to concatenate" if multiple else ""
    group.add_argument(
        "--data",
        type=Path,
        action="append" if multiple else "store",
        required=required,
        metavar="PATH",
        help=f"a dataset, as downloaded{repeat_help}",
    )
    group.add_argument("--format", help="the dataset's format, if more than one matches")


def add_reader_options(group: OptionGroup) -> None:
    add = group.add_argument
    add("--rename", action="append", metavar="OLD=NEW", help="rename a class; an empty NEW makes it background")
    step_help = "of annotated video, use every Nth frame (default: 10; of image sequences, all)"
    add("--frame-step", type=parse_positive_int, metavar="N", help=step_help)


def add_device_option(group: OptionGroup, default: str | None = "auto") -> None:
    """Add --device. With `default=None`, a config or a site file decides unless it is given."""
    group.add_argument("--device", default=default, help="auto (default), cpu, cuda or cuda:N")


def add_modules_option(group: OptionGroup) -> None:
    config_help = "the checkpoint's config, if it has custom modules or another tool wrote it"
    group.add_argument("--config", metavar="FILE", help=config_help)


def add_tile_option(group: OptionGroup) -> None:
    tile_help = "detect in tiles as well as the full frame (default size: the input's)"
    group.add_argument("--tile", nargs="?", type=parse_positive_int, const=True, metavar="SIZE", help=tile_help)


def add_optics_options(group: OptionGroup) -> None:
    add = group.add_argument
    add("--fov", type=float, metavar="DEGREES", help="the field of view across the frame's width; adds bearings")
    add("--span", type=float, metavar="METERS", help="the aircraft's span; adds range, closing speed and arrival")


def add_plot_format_option(
    group: OptionGroup, default: str | None = "png", help: str = "the file format of plots (default: png)"
) -> None:
    group.add_argument("--plot-format", choices=("png", "pdf", "svg"), default=default, help=help)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--img-size", type=parse_image_size, metavar="SIZE", help="the input: 640, or HEIGHTxWIDTH")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        type=_check_key_value,
        default=[],
        metavar="KEY=VALUE",
        help="change any setting, as in MMDetection: model.num_queries=500",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `train` and `test` share."""
    add_config_options(parser)
    parser.add_argument(
        "--batch-size", type=parse_positive_int, metavar="N", help="images in a batch, for each process"
    )
    add_device_option(parser, None)
    parser.add_argument(
        "--launcher",
        choices=("none", "pytorch", "slurm", "mpi"),
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="how the processes were started; torchrun is detected automatically",
    )
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)  # torch.distributed.launch


def parse_cfg_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return `--cfg-options`, with the values parsed as MMDetection parses them."""
    from mmengine.config import DictAction

    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, args.cfg_options)
    return parsed.options


def select_arguments(args: argparse.Namespace, function: Callable[..., object]) -> dict[str, Any]:
    """Return the values in `args` that are not None and are named like a parameter of `function`."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in vars(args).items() if name in parameters and value is not None}


def build_overrides(args: argparse.Namespace) -> "Overrides":
    """Return the config overrides of a command that has no --rename."""
    from ..config import Overrides

    return Overrides(**select_arguments(args, Overrides), options=parse_cfg_options(args))
