# ZY-DETR's table 3.
_base_ = ["../_base_/stock/dino-r50.py", "../_base_/stock/visdrone.py"]
