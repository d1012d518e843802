# For runs of minutes to hours: Muon at a high rate that decays, and an average with a short memory.
_base_ = "fur_500e.py"

train_cfg = dict(max_epochs=100, patience=None)
schedule = dict(shape="linear", hold=0.3, final=0.02, warmup_steps=50, fine_tuning=0.04)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=5e-3, weight_decay=0.05))
ema = dict(decay=0.99, ramp_steps=500)
