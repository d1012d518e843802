title: "ZY-DETR, table 3: detectors on VisDrone2019"
data: VisDrone2019
classes: 10
split: test-dev
recipe: rtdetr-r18_visdrone
published: [GFLOPs, params, AP, AP50, APs, APm, APl]
rows:
  - name: YOLOv8m
    yolo: yolov8m
    published: [78.7, 25.85, 0.190, 0.332, 0.060, 0.294, 0.417]
  - name: YOLOv8s
    yolo: yolov8s
    published: [28.5, 11.13, 0.173, 0.307, 0.078, 0.269, 0.372]
  - name: YOLOv10m
    yolo: yolov10m
    published: [58.9, 15.32, 0.195, 0.345, 0.097, 0.300, 0.414]
  - name: YOLOv10s
    yolo: yolov10s
    published: [21.4, 7.22, 0.179, 0.323, 0.086, 0.278, 0.361]
  - name: YOLO11m
    yolo: yolo11m
    published: [67.7, 20.04, 0.203, 0.350, 0.098, 0.312, 0.413]
  - name: YOLO11s
    yolo: yolo11s
    published: [21.3, 9.42, 0.176, 0.313, 0.080, 0.272, 0.364]
  - name: YOLO12m
    yolo: yolo12m
    published: [67.2, 20.11, 0.192, 0.336, 0.094, 0.298, 0.386]
  - name: YOLO12s
    yolo: yolo12s
    published: [21.2, 9.23, 0.176, 0.312, 0.081, 0.274, 0.356]
  - name: RT-DETR-R18
    config: rtdetr-r18_visdrone
    published: [57.0, 19.88, 0.203, 0.355, 0.112, 0.300, 0.352]
  - name: Faster R-CNN-R50-FPN
    config: faster-rcnn-r50-fpn_visdrone
    multiply_adds: true
    published: [208, 41.39, 0.194, 0.329, 0.095, 0.309, 0.429]
  - name: Cascade R-CNN-R50-FPN
    config: cascade-rcnn-r50-fpn_visdrone
    multiply_adds: true
    published: [236, 69.29, 0.197, 0.326, 0.099, 0.309, 0.406]
  - name: DINO
    config: dino-r50_visdrone
    multiply_adds: true
    published: [274, 47.56, 0.253, 0.445, 0.150, 0.371, 0.503]
    note: "Published at 750x1333; our input sizes are multiples of 32."
  - name: ZY-DETR
    config: zy-detr_visdrone
    published: [116.0, 15.46, 0.235, 0.402, 0.142, 0.336, 0.429]
    note: "Measured with the network that the paper describes; the published figures fit the one in the row 'ZY-DETR, as counted' of zy-2."
