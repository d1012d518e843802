title: "FUR-DETR, table 9: detectors on TIB"
data: TIB
classes: 1
split: test
recipe: rtdetr-r18_tib
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_tib
    published: [19.9, 56.9, 0.393, 0.926, 0.227, 0.349, 0.453, 0.560]
  - name: YOLOv8m
    yolo: yolov8m
    published: [25.8, 78.7, 0.342, 0.844, 0.171, 0.268, 0.438, 0.545]
  - name: YOLOv9m
    yolo: yolov9m
    published: [20.0, 76.5, 0.346, 0.859, 0.183, 0.266, 0.449, 0.625]
  - name: YOLOv10m
    yolo: yolov10m
    published: [16.5, 63.4, 0.349, 0.843, 0.188, 0.265, 0.454, 0.325]
    note: "The published counts include the one-to-many head, which only training uses."
  - name: YOLO11m
    yolo: yolo11m
    published: [20.0, 67.6, 0.336, 0.833, 0.179, 0.242, 0.465, 0.500]
  - name: RT-DETR + MobileNetV4-Conv-S
    config: rtdetr-mobilenetv4_detfly
    published: [11.3, 39.5, 0.368, 0.904, 0.209, 0.328, 0.430, 0.502]
    note: "The published GFLOPs seem to count the backbone four times."
  - name: RT-DETR + FasterNet-T0
    config: rtdetr-fasternet_detfly
    published: [10.8, 28.5, 0.368, 0.900, 0.202, 0.314, 0.439, 0.600]
  - name: RTMDet-m
    config: rtmdet-m_detfly
    published: [27.5, 54.2, 0.277, 0.714, 0.138, 0.181, 0.419, 0.650]
    note: "The published counts fit RTMDet-Ins-m, with its mask head, in multiply-adds."
  - name: FUR-DETR
    config: fur-detr_tib
    published: [11.3, 23.9, 0.375, 0.915, 0.216, 0.331, 0.438, 0.500]
