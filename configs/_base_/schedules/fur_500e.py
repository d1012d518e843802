# FUR-DETR's table 2: 500 epochs at a constant rate, with a patience of 80. Its batch of 8 is the data sets' default.
train_cfg = dict(type="TrainLoop", max_epochs=500, patience=80)
schedule = dict(shape="constant", warmup_steps=2000, warmup_share=0.05)
optim_wrapper = dict(
    type="GuardedOptimWrapper",
    constructor="GainsConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, flat_decay_mult=0),
)
ema = dict(decay=0.9999, ramp_steps=2000)
auto_scale_lr = dict(enable=False, base_batch_size=8)
