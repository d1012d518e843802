title: "FUR-DETR, table 12: benchmarks on TIB"
data: TIB
classes: 1
split: test
recipe: rtdetr-r18_tib
note: "The paper quotes all rows but its own from the data set's authors, whose input sizes and recipes are not ours."
published: [AP50]
rows:
  - name: Faster R-CNN, ResNet-50
    config: faster-rcnn-r50-fpn_detfly
    published: [0.872]
  - name: Faster R-CNN, MobileNet
    published: [0.675]
  - name: Cascade R-CNN, ResNet-50
    config: cascade-rcnn-r50-fpn_detfly
    published: [0.901]
  - name: Cascade R-CNN, MobileNet
    published: [0.780]
  - name: YOLOv3, Darknet-53
    config: yolov3-d53_detfly
    published: [0.849]
  - name: YOLOv4, CSPDarknet-53
    published: [0.860]
  - name: YOLOv5s
    yolo: yolov5s
    published: [0.862]
    note: "Ultralytics now builds YOLOv5 with its anchor-free head; the published one has anchors."
  - name: EXTD, MobileFaceNet
    published: [0.851]
  - name: TIB-Net
    published: [0.892]
  - name: FUR-DETR
    config: fur-detr_tib
    published: [0.915]
