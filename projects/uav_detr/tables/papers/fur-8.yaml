title: "FUR-DETR, table 8: detectors on DUT-Anti-UAV"
data: DUT-Anti-UAV
classes: 1
split: test
recipe: rtdetr-r18_dut
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
published_recipe: "random weights, 640x640, AdamW at 1e-4, batch size 8, up to 500 epochs with a patience of 80"
published_compute: "one RTX 4090D; the paper gives no training time"
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_dut
    published: [19.9, 56.9, 0.706, 0.960, 0.801, 0.636, 0.742, 0.775]
  - name: YOLOv8m
    yolo: yolov8m
    published: [25.8, 78.7, 0.663, 0.932, 0.755, 0.521, 0.722, 0.788]
  - name: YOLOv9m
    yolo: yolov9m
    published: [20.0, 76.5, 0.673, 0.931, 0.755, 0.527, 0.737, 0.796]
  - name: YOLOv10m
    yolo: yolov10m
    published: [16.5, 63.4, 0.660, 0.928, 0.742, 0.519, 0.721, 0.779]
    note: "The published counts include the one-to-many head, which only training uses."
  - name: YOLO11m
    yolo: yolo11m
    published: [20.0, 67.6, 0.667, 0.932, 0.756, 0.531, 0.728, 0.778]
  - name: RT-DETR + MobileNetV4-Conv-S
    config: rtdetr-mobilenetv4_detfly
    published: [11.3, 39.5, 0.671, 0.953, 0.763, 0.595, 0.713, 0.745]
    note: "The published GFLOPs seem to count the backbone four times."
  - name: RT-DETR + FasterNet-T0
    config: rtdetr-fasternet_detfly
    published: [10.8, 28.5, 0.688, 0.959, 0.783, 0.604, 0.725, 0.772]
  - name: RTMDet-m
    config: rtmdet-m_detfly
    published: [27.5, 54.2, 0.623, 0.900, 0.703, 0.455, 0.681, 0.766]
    note: "The published counts fit RTMDet-Ins-m, with its mask head, in multiply-adds."
  - name: FUR-DETR
    config: fur-detr_dut
    published: [11.3, 23.9, 0.698, 0.959, 0.792, 0.614, 0.733, 0.773]
