title: "FUR-DETR, table 7: detectors on Det-Fly"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_detfly
    published: [19.9, 56.9, 0.667, 0.968, 0.788, 0.428, 0.668, 0.742]
  - name: YOLOv8m
    yolo: yolov8m
    published: [25.8, 78.7, 0.578, 0.886, 0.667, 0.149, 0.571, 0.740]
  - name: YOLOv9m
    yolo: yolov9m
    published: [20.0, 76.5, 0.583, 0.888, 0.676, 0.160, 0.574, 0.744]
  - name: YOLOv10m
    yolo: yolov10m
    published: [16.5, 63.4, 0.578, 0.888, 0.657, 0.157, 0.566, 0.738]
    note: "The published counts include the one-to-many head, which only training uses."
  - name: YOLO11m
    yolo: yolo11m
    published: [20.0, 67.6, 0.584, 0.883, 0.680, 0.159, 0.577, 0.744]
  - name: RT-DETR + MobileNetV4-Conv-S
    config: rtdetr-mobilenetv4_detfly
    published: [11.3, 39.5, 0.655, 0.964, 0.763, 0.427, 0.655, 0.732]
    note: "The published GFLOPs seem to count the backbone four times."
  - name: RT-DETR + FasterNet-T0
    config: rtdetr-fasternet_detfly
    published: [10.8, 28.5, 0.635, 0.959, 0.740, 0.377, 0.632, 0.724]
  - name: RTMDet-m
    config: rtmdet-m_detfly
    published: [27.5, 54.2, 0.554, 0.876, 0.622, 0.124, 0.532, 0.733]
    note: "The published counts fit RTMDet-Ins-m, with its mask head, in multiply-adds."
  - name: FUR-DETR
    config: fur-detr_detfly
    published: [11.3, 23.9, 0.662, 0.966, 0.780, 0.446, 0.663, 0.731]
