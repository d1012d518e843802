# ZY-DETR: 200 epochs, on a cosine from 1e-4 to 1e-5. Its configs set the batch of 4.
_base_ = "fur_500e.py"

train_cfg = dict(max_epochs=200, patience=None)
schedule = dict(shape="cosine", final=0.1)
auto_scale_lr = dict(base_batch_size=4)
