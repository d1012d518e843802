custom_imports = dict(imports=["uav_detr.register"], allow_failed_imports=False)
default_scope = "mmdet"
runner_type = "DroneRunner"

# A stock hook replaces ours of the same job, under the same name or in `custom_hooks`: see docs/mmdetection.md.
default_hooks = dict(
    recipe=dict(type="RecipeHook"),
    same_run=dict(type="SameRunHook"),
    runtime_info=dict(type="DeferredInfoHook"),
    logger=dict(type="HistoryHook"),
    checkpoint=dict(type="BestAndLastHook"),
    skipped_steps=dict(type="SkippedStepsHook"),
    ema=dict(type="MovingAverageHook"),
    mosaic=dict(type="MosaicHook"),
    early_stopping=dict(type="PatienceHook"),
)

device = "auto"
randomness = dict(seed=0)
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
# Training writes to TensorBoard, unless `vis_backends` is given.
visualizer = dict(type="DetLocalVisualizer", name="visualizer")

# Weights to fine-tune: a checkpoint, or the directory or hub name of a transformers RT-DETR.
load_from = None
resume = False
