"""The dataset class, which passes records of any format through an MMDetection pipeline."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any, ClassVar

import numpy as np
import torch
from mmcv.transforms import LoadAnnotations, LoadImageFromFile
from mmdet.registry import DATASETS, TRANSFORMS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.dataset import BaseDataset

from ..errors import UserError
from ..media import read_image
from ..structures import Record
from .annotations.index import DatasetIndex
from .catalog import load_all_images
from .disk_cache import compute_files_digest, get_cache_directory
from .image_cache import ImageCache
from .sampler import use_seed
from .sources import read_config_dataset
from .spec import DatasetSpec
from .tiling import get_input_records
from .transforms.corruptions import apply_corruption
from .transforms.mosaic import ObjectMosaic
from .transforms.pipeline import FitImage, Sample, get_boxes, pack_boxes

Transform = Callable[[Sample], Sample | None]


@DATASETS.register_module()
class DroneDataset(BaseDataset):
    """One split of the dataset at `data_root`, in any layout. Stock wrappers, samplers and transforms apply.

    It replaces a leading LoadImageFromFile with our validating decoder. If FitImage follows, the result is the same
    in every epoch, and is cached up to `cache_bytes`. In training the boxes are loaded from the start, so
    LoadAnnotations is optional. With `test_mode` they stay in the source image's pixels.

    Args:
        data: The dataset's index, or a function that returns it, if it has been read already.
        tile: As for `get_input_records`.
        mosaic: Arguments of `ObjectMosaic`, whose images replace whole frames while `mosaic_enabled` is set.
        corruption: One of `CORRUPTIONS`, which is applied to every image.
        data_root, format, rename, held_out, frame_step: As for `read_dataset`.
        metainfo, filter_cfg, indices, test_mode, lazy_init, max_refetch: As for MMDetection's `CocoDataset`.
    """

    METAINFO: ClassVar[dict[str, str]] = {"palette": "random"}  # DetInferencer asks for one, without the data
    data_list: list[Record]

    def __init__(
        self,
        data: DatasetIndex | Callable[[], DatasetIndex] | None = None,
        split: str = "val",
        pipeline: Sequence[dict[str, Any]] = (),
        tile: dict[str, Any] | str | None = "auto",
        mosaic: dict[str, Any] | None = None,
        corruption: str | None = None,
        cache_bytes: int = 0,
        data_root: str | Sequence[str] | None = None,
        format: str | None = None,
        rename: Mapping[str, str] | None = None,
        held_out: dict[str, Any] | None = None,
        frame_step: int | None = None,
        metainfo: Mapping[str, Any] | None = None,
        filter_cfg: dict[str, Any] | None = None,
        indices: int | Sequence[int] | None = None,
        test_mode: bool = False,
        lazy_init: bool = False,
        max_refetch: int = 1000,
    ) -> None:
        self.split = split
        self.tile = tile
        self.corruption = corruption
        self.cache_bytes = cache_bytes
        self._data = data
        self._mosaic_options = mosaic
        self._spec = DatasetSpec(data_root, format, rename, frame_step, held_out)
        transforms = [TRANSFORMS.build(transform) for transform in pipeline]
        if any(
            getattr(transform, "with_mask", False) or getattr(transform, "with_seg", False) for transform in transforms
        ):
            raise UserError("a DroneDataset has boxes only, so LoadAnnotations cannot have with_mask or with_seg")
        if unknown_keys := set(filter_cfg or ()) - {"filter_empty_gt", "min_size"}:
            raise UserError(f"a DroneDataset's filter_cfg has no {', '.join(sorted(unknown_keys))}")
        super().__init__(
            metainfo=metainfo,
            data_prefix={},
            filter_cfg=filter_cfg,
            indices=indices,
            serialize_data=False,
            pipeline=transforms,
            test_mode=test_mode,
            lazy_init=lazy_init,
            max_refetch=max_refetch,
        )

    @property
    def records(self) -> list[Record]:
        return self.data_list

    @property
    def mosaic_enabled(self) -> bool:
        """Whether samples are mosaics. The flag is in shared memory, so workers see a change immediately."""
        return self.mosaic is not None and bool(self._mosaic_flag)

    @mosaic_enabled.setter
    def mosaic_enabled(self, enabled: bool) -> None:
        if self.mosaic is not None:
            self._mosaic_flag.fill_(enabled)

    def load_data_list(self) -> list[Record]:
        data = self._data() if callable(self._data) else self._data
        self._data = None
        if data is None:
            # Joined background images are split only if `train` is requested too.
            splits = [self.split] if isinstance(self._spec.data_root, str) else [self.split, "train"]
            data = read_config_dataset(self._spec, self._metainfo.get("classes"), splits)
        self._metainfo.update(classes=data.classes, category_ids=data.category_ids, format=data.format)
        self.held_out = data.notes.get("validation")
        self._metainfo["labelled"] = self.split not in data.unlabeled_splits
        return get_input_records(data, self.split, self.tile)

    def filter_data(self) -> list[Record]:
        rules = {} if self.test_mode else self.filter_cfg or {}
        large = [record for record in self.records if min(record.height, record.width) >= rules.get("min_size", 0)]
        return [record for record in large if len(record.boxes) or not rules.get("filter_empty_gt")]

    def full_init(self) -> None:
        if not self._fully_initialized:
            super().full_init()
            self._prepare_images()

    def get_subset_(self, indices: int | Sequence[int]) -> None:
        super().get_subset_(indices)
        self._prepare_images()

    def get_subset(self, indices: int | Sequence[int]) -> "DroneDataset":
        subset = copy.copy(self)
        subset.get_subset_(indices)
        return subset

    def _prepare_images(self) -> None:
        self.fit = _find_leading_fit(self._get_transforms())
        self.mosaic: ObjectMosaic | None = None
        self._caches_sources = bool(self._mosaic_options and self._mosaic_options.get("native"))
        if self.fit is None or self._caches_sources:
            shapes = [(record.height, record.width, 3) for record in self.records]
        else:
            shapes = [(self.fit.rule.height, self.fit.rule.width, 3)] * len(self)
        self.cache = ImageCache(shapes, 0 if self.fit is None else self.cache_bytes)
        if self._mosaic_options is not None:
            if self.fit is None:
                raise UserError("dataset.mosaic needs a pipeline that starts with LoadImageFromFile and FitImage")
            self.mosaic = ObjectMosaic(self.records, self.fit.rule, self._get_cached_image, **self._mosaic_options)
            self._mosaic_flag = torch.zeros((), dtype=torch.bool).share_memory_()

    def load_image(self, index: int) -> np.ndarray:
        return apply_corruption(read_image(self.records[index].path), self.corruption, index)

    def _get_cached_image(self, index: int) -> np.ndarray:
        """Return the image resized to the input or, if mosaics are `native`, at its source resolution."""
        if self._caches_sources:
            return self.cache.get(index, lambda: self.load_image(index))
        assert self.fit is not None
        rule = self.fit.rule
        return self.cache.get(index, lambda: rule.apply(self.load_image(index)))

    def get_resized_image(self, index: int) -> np.ndarray:
        assert self.fit is not None
        image = self._get_cached_image(index)
        return self.fit.rule.apply(image) if self._caches_sources else image

    def preload(self) -> None:
        """Decode every image now, so that a damaged one stops a run before its first step, and fill the cache.

        The result is kept on disk, so a later run on the same files decodes nothing before its first step.
        """
        variant = "source"
        if self.fit is not None and not self._caches_sources:
            variant = "-".join(map(str, astuple(self.fit.rule)))
        digest = compute_files_digest(record.path for record in self.records)
        path = get_cache_directory("images") / f"{digest}-{variant}-{self.corruption}"
        if not self.cache.load(path):
            load = self.load_image if self.fit is None else self._get_cached_image
            load_all_images(load, range(len(self)), f"Reading {self.split} images")
            self.cache.save(path)

    def get_cat_ids(self, idx: int) -> list[int]:
        return self.records[idx].labels.tolist()

    def get_data_info(self, idx: int) -> Sample:
        """Return the image's metadata and instances, in the form of MMDetection's `CocoDataset`."""
        boxes = _get_annotations(self.records[idx])
        rows = zip(*(boxes[key].tolist() for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags")), strict=True)
        instances = [{"bbox": box, "bbox_label": label, "ignore_flag": int(flag)} for box, label, flag in rows]
        return self._get_metadata(idx) | {"instances": instances}

    def _get_metadata(self, index: int) -> Sample:
        record = self.records[index]
        return {
            "record": record,
            "sample_idx": index % len(self),
            "img_id": record.image_id,
            "img_path": str(record.path),
            "height": record.height,
            "width": record.width,
            "ori_shape": (record.height, record.width),
        }

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        """Return a sample. `key` is an index, or an index with the seed of its augmentation."""
        if not isinstance(key, tuple):
            return super().__getitem__(key)
        with use_seed(key[1]):
            return super().__getitem__(key[0])

    def _get_transforms(self) -> list[Transform]:
        """Return the transforms. They are looked up for every sample, because hooks replace `pipeline`."""
        transforms = self.pipeline.transforms
        if self.test_mode:
            return transforms
        return [transform for transform in transforms if not isinstance(transform, LoadAnnotations)]

    def prepare_data(self, idx: int) -> Sample | None:
        index = idx + len(self) if idx < 0 else idx
        if self.mosaic is not None:
            index = self.mosaic.resample_index(index)
        sample = self._apply_transforms(self._get_transforms(), index, self.mosaic_enabled)
        if sample is None:
            return None
        if "data_samples" not in sample:  # a wrapper, such as MultiImageMixDataset, continues the pipeline
            return _convert_box_type(sample)
        views = sample["data_samples"]  # several, with test-time augmentation
        for packed in views if isinstance(views, list) else [views]:
            self._attach_gt_instances(packed, index)
        return sample

    def _attach_gt_instances(self, packed: DetDataSample, index: int) -> None:
        """Attach the record and, in test mode, the ground truth that metrics need."""
        record = self.records[index]
        packed.set_field(record, "record", field_type="metainfo")
        if self.test_mode:
            packed.set_field(self.get_data_info(index)["instances"], "instances", field_type="metainfo")
            pack_boxes(packed, _get_annotations(record))

    def _apply_transforms(self, transforms: Sequence[Transform], index: int, as_mosaic: bool) -> Sample | None:
        sample: Sample | None
        sample, start = self._load_sample(transforms, index, as_mosaic)
        for position in range(start, len(transforms)):
            if sample is None:
                return None
            if _is_mix_transform(transforms[position]):
                sample["mix_results"] = self._sample_mix_results(transforms[position], transforms[:position], as_mosaic)
            sample = transforms[position](sample)
        return sample

    def _sample_mix_results(self, mixer: Any, previous: Sequence[Transform], as_mosaic: bool) -> list[Sample]:
        """Return the other samples of a stock Mosaic or MixUp, after the `previous` transforms."""
        unmixed = _LazyDataset(
            len(self), lambda index: self._apply_transforms(previous, index, as_mosaic) or {"gt_bboxes": ()}
        )
        for _ in range(self.max_refetch):
            indices = np.atleast_1d(mixer.get_indexes(unmixed)).tolist()
            samples = [self._apply_transforms(previous, index, as_mosaic) for index in indices]
            if all(samples):
                return [_convert_box_type(sample) for sample in samples if sample]
        raise UserError(f"the transforms before {type(mixer).__name__} drop nearly every image")

    def _load_sample(self, transforms: Sequence[Transform], index: int, as_mosaic: bool) -> tuple[Sample, int]:
        """Return a sample with its image, and the number of leading `transforms` that this replaces."""
        record = self.records[index]
        sample = self.get_data_info(index) if self.test_mode else self._get_metadata(index) | _get_annotations(record)
        fit = _find_leading_fit(transforms)
        if fit is not None and self.fit is not None and fit.rule == self.fit.rule:
            if as_mosaic and self.mosaic is not None:
                return sample | _merge_ignored_regions(self.mosaic.make_sample(index)), 2
            return fit.set_resized_image(sample, self.get_resized_image(index).copy(), sample["ori_shape"]), 2
        if (loader := _find_leading_loader(transforms)) is None:
            return sample, 0
        image = self.load_image(index).astype(np.float32 if loader.to_float32 else np.uint8)
        return sample | {"img": image, "img_shape": image.shape[:2]}, 1


class _LazyDataset:
    """The minimal dataset interface that MixUp searches for an image with objects."""

    def __init__(self, size: int, make_sample: Callable[[int], Sample]) -> None:
        self.size = size
        self.make_sample = make_sample

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Sample:
        return self.make_sample(index)


def find_drone_datasets(dataset: Any) -> Iterator[DroneDataset]:
    """Yield each `DroneDataset` in `dataset`, through any wrappers."""
    dataset = getattr(dataset, "wrapped", dataset)
    if isinstance(dataset, DroneDataset):
        yield dataset
    for part in getattr(dataset, "datasets", None) or ([dataset.dataset] if hasattr(dataset, "dataset") else []):
        yield from find_drone_datasets(part)


def _find_leading_loader(transforms: Sequence[Transform]) -> LoadImageFromFile | None:
    first: Any = transforms[0] if transforms else None
    return first if type(first) is LoadImageFromFile and first.color_type == "color" else None


def _find_leading_fit(transforms: Sequence[Transform]) -> FitImage | None:
    loader = _find_leading_loader(transforms)
    second = transforms[1] if len(transforms) > 1 else None
    return second if loader is not None and not loader.to_float32 and isinstance(second, FitImage) else None


def _is_mix_transform(transform: Transform) -> bool:
    # The cached variants store their own samples.
    return hasattr(transform, "get_indexes") and not hasattr(transform, "results_cache")


def _get_annotations(record: Record) -> Sample:
    objects = {"gt_bboxes": record.boxes, "gt_bboxes_labels": record.labels}
    return _merge_ignored_regions(objects | {"ignored_regions": record.ignored})


def _merge_ignored_regions(sample: Sample) -> Sample:
    regions = sample.pop("ignored_regions")
    labels = sample["gt_bboxes_labels"]
    return sample | {
        "gt_bboxes": np.concatenate([sample["gt_bboxes"], regions], dtype=np.float32),
        "gt_bboxes_labels": np.concatenate([labels, np.zeros(len(regions), labels.dtype)]),
        "gt_ignore_flags": np.arange(len(labels) + len(regions)) >= len(labels),
    }


def _convert_box_type(sample: Sample) -> Sample:
    return sample | {"gt_bboxes": HorizontalBoxes(get_boxes(sample))} if "gt_bboxes" in sample else sample
