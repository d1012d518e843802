title: "FUR-DETR, table 4: backbones"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_detfly
    published: [19.9, 56.9, 0.667, 0.968, 0.788, 0.428, 0.668, 0.742]
  - name: RT-DETR + MobileNetV4-Conv-S
    config: rtdetr-mobilenetv4_detfly
    published: [11.3, 39.5, 0.655, 0.964, 0.763, 0.427, 0.655, 0.732]
    note: "The published GFLOPs seem to count the backbone four times."
  - name: RT-DETR + RepViT-M0.9
    config: rtdetr-repvit_detfly
    published: [13.3, 36.3, 0.643, 0.956, 0.747, 0.391, 0.639, 0.730]
  - name: RT-DETR + LSKNet-T
    config: rtdetr-lsknet_detfly
    published: [12.6, 37.5, 0.643, 0.963, 0.746, 0.400, 0.639, 0.731]
  - name: RT-DETR + Parallel Backbone
    config: fur-detr-a_detfly
    published: [14.0, 34.0, 0.658, 0.965, 0.766, 0.423, 0.654, 0.740]
