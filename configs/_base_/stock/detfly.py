# All that a stock detector needs besides its `model`: Det-Fly, FUR-DETR's recipe and our runner.
_base_ = ["../datasets/detfly.py", "../schedules/fur_500e.py", "../default_runtime.py"]

# Stock heads decode boxes and match in the network's precision, and bf16 has steps of 4 pixels above 512.
optim_wrapper = dict(precision="fp32")
