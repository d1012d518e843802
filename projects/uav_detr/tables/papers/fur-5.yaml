title: "FUR-DETR, table 5: necks"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_detfly
    published: [19.9, 56.9, 0.667, 0.968, 0.788, 0.428, 0.668, 0.742]
  - name: RT-DETR + BiFPN
    config: rtdetr-r18-bifpn_detfly
    published: [20.3, 64.3, 0.672, 0.969, 0.794, 0.467, 0.672, 0.74]
  - name: RT-DETR + CGRFPN
    config: rtdetr-r18-cgrfpn_detfly
    published: [19.2, 48.2, 0.665, 0.967, 0.779, 0.429, 0.668, 0.739]
  - name: RT-DETR + HSFPN
    config: rtdetr-r18-hsfpn_detfly
    published: [18.1, 53.3, 0.673, 0.968, 0.791, 0.442, 0.675, 0.749]
  - name: RT-DETR + AMFPN
    config: fur-detr-b_detfly
    published: [17.9, 48.6, 0.668, 0.967, 0.788, 0.439, 0.668, 0.742]
