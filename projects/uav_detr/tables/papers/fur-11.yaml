title: "FUR-DETR, table 11: benchmarks on DUT-Anti-UAV"
data: DUT-Anti-UAV
classes: 1
split: test
recipe: rtdetr-r18_dut
note: "The paper quotes all rows but its own from the data set's authors, whose input sizes and recipes are not ours."
published: [AP]
rows:
  - name: Faster R-CNN, ResNet-50
    config: faster-rcnn-r50-fpn_detfly
    published: [0.653]
  - name: Faster R-CNN, ResNet-18
    published: [0.605]
  - name: Faster R-CNN, VGG-16
    published: [0.633]
  - name: Cascade R-CNN, ResNet-50
    config: cascade-rcnn-r50-fpn_detfly
    published: [0.683]
  - name: Cascade R-CNN, ResNet-18
    published: [0.652]
  - name: Cascade R-CNN, VGG-16
    published: [0.667]
  - name: ATSS, ResNet-50
    config: atss-r50-fpn_detfly
    published: [0.642]
  - name: ATSS, ResNet-18
    published: [0.610]
  - name: ATSS, VGG-16
    published: [0.641]
  - name: YOLOX, ResNet-50
    published: [0.427]
  - name: YOLOX, ResNet-18
    published: [0.400]
  - name: YOLOX, VGG-16
    published: [0.551]
  - name: YOLOX, Darknet
    config: yolox-s_detfly
    published: [0.552]
    note: "The paper gives no size; measured with YOLOX-s."
  - name: SSD, VGG-16
    config: ssd512_detfly
    published: [0.632]
  - name: FUR-DETR
    config: fur-detr_dut
    published: [0.698]
