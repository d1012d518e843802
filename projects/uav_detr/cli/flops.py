"""Count the parameters and FLOPs of a config or a checkpoint."""

import argparse
from dataclasses import asdict

from ..config import register_parts
from ..errors import UserError
from ._options import CONFIG_HELP, add_config_options, build_overrides, parse_positive_int
from ._output import CommandOutput, add_json_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help=f"{CONFIG_HELP}; or a checkpoint")
    size_options = parser.add_mutually_exclusive_group()
    size_options.add_argument(
        "--shape", type=parse_positive_int, nargs="+", metavar="SIDE", help="the input: a side, or HEIGHT WIDTH"
    )
    size_options.add_argument(
        "--num-images",
        type=parse_positive_int,
        metavar="N",
        help="average over the first N validation images, if the config's pipeline gives them different sizes",
    )
    add_config_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..geometry import MAX_SIDE, to_height_width

    if args.shape and (len(args.shape) > 2 or max(args.shape) > MAX_SIDE or args.img_size):
        raise UserError(f"--shape takes a side, or a height and a width, up to {MAX_SIDE}, and replaces --img-size")
    register_parts()
    from ..api.flops import count_flops
    from ..evaluation import UNCOUNTED_OPERATORS

    shape = args.shape and to_height_width(args.shape)
    result = count_flops(args.config, build_overrides(args), shape, args.num_images)
    counts = result.complexity
    height, width = max(result.input_sizes, key=result.input_sizes.__getitem__)
    size_text = f"{height}x{width}"
    if len(result.input_sizes) > 1:
        size_text += f" is the most common; the mean of {result.input_sizes.total()} images"
    text = (
        f"Input            {size_text}\n"
        f"Parameters       {counts.params / 1e6:.2f} M folded, {counts.params_training / 1e6:.2f} M in training\n"
        f"GFLOPs, paper    {counts.gflops_paper:.2f} (convolutions and linear layers, without self-attention)\n"
        f"GFLOPs           {counts.gflops:.2f}\n"
        f"GFLOPs, deployed {counts.gflops_deployed:.2f}\n"
        f"A multiply-add is two operations. Not counted: {UNCOUNTED_OPERATORS}."
    )
    return CommandOutput(text, asdict(counts) | {"input_size": [height, width]})
