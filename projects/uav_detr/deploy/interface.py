"""The tensor names that exported graphs and runtimes share. Runtimes import this module, so it needs no torch."""

from typing import Literal

import numpy as np

INPUT = "images"
OUTPUTS = ("boxes", "scores")
BATCH = "batch"
# The inputs of a two-stage model's refinement network. A prior is an xyxy box and a score.
CROPS = "crops"
PRIORS = "priors"
PRIOR_LENGTH = 5
# The outputs of each network of a two-stage model, by the name of its first input.
STAGE_OUTPUTS = {INPUT: ("proposal_boxes", "proposal_scores"), CROPS: ("crop_boxes", "crop_scores")}

BoxesAndScores = tuple[np.ndarray, np.ndarray]
# The deformable attention methods that `LevelAttention` describes.
Sampling = Literal["grid", "sample_first"]
