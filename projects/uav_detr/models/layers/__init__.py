"""Blocks shared by backbones, necks and the decoder."""
