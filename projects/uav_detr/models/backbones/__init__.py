"""Backbones: they turn images into feature maps at strides 4 to 32."""
