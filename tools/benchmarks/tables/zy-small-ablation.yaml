title: ZY-DETR's parts at the size of zy-detr-s
classes: 10
# The runs end on whole frames, which the necks that attend to the whole frame may need.
options: {train_cfg.max_epochs: 16, train_cfg.val_interval: 1000, train_dataloader.dataset.mosaic.until: 0.97}
note: All rows have the same pretrained backbone, decoder width, mosaics and steps. The last weights are scored.
rows:
  - name: HybridEncoder
    note: RT-DETR's neck at the width of IST-Fusion's fused maps, with RT-DETR's query selection and GIoU.
    config: &small zy-detr-s_visdrone
    options:
      model.neck: {_delete_: true, type: HybridEncoder, attention: {heads: 2, hidden: 256}}
      model.query_selection: &three_levels {_delete_: true, anchor_sizes: [12, 32, 96], margin: 0}
      model.bbox_head.criterion.overlap: giou
  - name: IST-Fusion
    config: *small
    options:
      model.neck.fine_grained: false
      model.query_selection: *three_levels
      model.bbox_head.criterion.overlap: giou
  - name: IST-Fusion and FineGrained-Detect
    note: The modules of the paper's text. FineGrained-Detect adds stride 4, a branch for each level, and CIoU.
    config: *small
  - name: As in the tables
    note: HybridEncoder down to stride 4, with the attention of the Token Statistics Transformer.
    config: *small
    options:
      model.neck:
        {_delete_: true, type: HybridEncoder, levels: 4, attention: {type: TokenStatisticsAIFI, heads: 2, hidden: 256}}
      model.query_selection: {_delete_: true, anchor_sizes: [12, 32, 64, 128], margin: 0}
      model.bbox_head.criterion.overlap: giou
