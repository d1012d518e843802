# As detfly.py, but for ZY-DETR's table 3: VisDrone at 768x1344 with its aspect ratio kept, and that paper's recipe.
_base_ = ["../datasets/visdrone.py", "../schedules/zy_200e.py", "../default_runtime.py"]

fit = dict(type="FitImage", height=768, width=1344, keep_ratio=True)
_base_.train_dataloader.dataset.pipeline[1] = fit
_base_.val_dataloader.dataset.pipeline[1] = fit
_base_.test_dataloader.dataset.pipeline[1] = fit
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(precision="fp32")
