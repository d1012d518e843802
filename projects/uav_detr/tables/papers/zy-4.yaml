title: "ZY-DETR, table 4: DOTA"
data: DOTA
classes: 15
split: test
recipe: rtdetr-r18_dota
note: "The paper's split is not DOTA's own and it gives no tile size, so no measured score can be compared with its figures. The published FPS are of an RTX 3090."
published: [GFLOPs, params, AP, AP50, APs, APm, APl, FPS, size]
rows:
  - name: RT-DETR-R18, test
    config: rtdetr-r18_dota
    published: [57.0, 19.89, 0.574, 0.797, 0.356, 0.597, 0.724, 81.13, 77.0]
  - name: ZY-DETR, test
    config: zy-detr_dota
    published: [116.1, 15.47, 0.600, 0.808, 0.403, 0.624, 0.731, 85.61, 60.6]
    note: "Measured with the network that the paper describes; the published figures fit the one in the row 'ZY-DETR, as counted' of zy-2."
  - name: RT-DETR-R18, val
    config: rtdetr-r18_dota
    split: val
    published: [57.0, 19.89, 0.588, 0.818, 0.362, 0.622, 0.662, 78.36, 77.0]
  - name: ZY-DETR, val
    config: zy-detr_dota
    split: val
    published: [116.1, 15.47, 0.615, 0.830, 0.401, 0.658, 0.678, 82.03, 60.6]
    note: "Measured with the network that the paper describes; the published figures fit the one in the row 'ZY-DETR, as counted' of zy-2."
