title: "FUR-DETR, table 3: ablation"
data: Det-Fly
classes: 1
split: test
recipe: rtdetr-r18_detfly
published: [params, GFLOPs, AP, AP50, AP75, APs, APm, APl]
modules: [A, B, C]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_detfly
    published: [19.9, 56.9, 0.667, 0.968, 0.788, 0.428, 0.668, 0.742]
  - name: A (Parallel Backbone)
    config: fur-detr-a_detfly
    modules: [A]
    published: [14.0, 34.0, 0.658, 0.965, 0.766, 0.423, 0.654, 0.740]
  - name: B (AMFPN)
    config: fur-detr-b_detfly
    modules: [B]
    published: [17.9, 48.6, 0.668, 0.967, 0.788, 0.439, 0.668, 0.742]
  - name: C (WT-FORM)
    config: fur-detr-c_detfly
    modules: [C]
    published: [18.8, 54.8, 0.670, 0.967, 0.791, 0.447, 0.668, 0.746]
  - name: A + B
    config: fur-detr-ab_detfly
    modules: [A, B]
    published: [12.0, 25.4, 0.662, 0.965, 0.772, 0.441, 0.662, 0.731]
  - name: A + C
    config: fur-detr-ac_detfly
    modules: [A, C]
    published: [12.9, 31.8, 0.660, 0.961, 0.775, 0.437, 0.662, 0.733]
  - name: B + C
    config: fur-detr-bc_detfly
    modules: [B, C]
    published: [17.2, 47.2, 0.672, 0.965, 0.792, 0.451, 0.673, 0.744]
  - name: FUR-DETR
    config: fur-detr_detfly
    modules: [A, B, C]
    published: [11.3, 23.9, 0.662, 0.966, 0.780, 0.446, 0.663, 0.731]
