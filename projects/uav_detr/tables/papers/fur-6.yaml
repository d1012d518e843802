title: "FUR-DETR, table 6: downsamplers"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_detfly
    published: [19.9, 56.9, 0.667, 0.968, 0.788, 0.428, 0.668, 0.742]
  - name: RT-DETR + LDConv
    config: rtdetr-r18-ldconv_detfly
    published: [19.6, 57.9, 0.673, 0.968, 0.789, 0.451, 0.672, 0.753]
  - name: RT-DETR + ContextGuidedDown
    config: rtdetr-r18-cgdown_detfly
    published: [22.3, 61.7, 0.667, 0.969, 0.791, 0.433, 0.668, 0.743]
  - name: RT-DETR + SRFD
    config: rtdetr-r18-srfd_detfly
    published: [19.6, 55.0, 0.657, 0.965, 0.758, 0.422, 0.657, 0.734]
  - name: RT-DETR + WT-FORM
    config: fur-detr-c_detfly
    published: [18.8, 54.8, 0.670, 0.967, 0.791, 0.447, 0.668, 0.746]
