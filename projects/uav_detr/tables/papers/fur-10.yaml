title: "FUR-DETR, table 10: benchmarks on Det-Fly"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
note: "The paper quotes all rows but its own from the data set's authors, whose input sizes and recipes are not ours."
published: [AP50]
rows:
  - name: Cascade R-CNN, ResNet-50
    config: cascade-rcnn-r50-fpn_detfly
    published: [0.794]
  - name: FPN, ResNet-50
    config: faster-rcnn-r50-fpn_detfly
    published: [0.787]
  - name: Faster R-CNN, ResNet-50
    config: faster-rcnn-r50-c4_detfly
    published: [0.705]
  - name: Grid R-CNN, ResNet-50
    config: grid-rcnn-r50-fpn_detfly
    published: [0.824]
  - name: RetinaNet, ResNet-50
    config: retinanet-r50-fpn_detfly
    published: [0.779]
  - name: RefineDet, ResNet-50
    published: [0.695]
  - name: SSD512
    config: ssd512_detfly
    published: [0.787]
    note: "Published with ResNet-50; measured with VGG-16, as MMDetection has it."
  - name: YOLOv3, Darknet-53
    config: yolov3-d53_detfly
    published: [0.723]
  - name: FUR-DETR
    config: fur-detr_detfly
    published: [0.966]
