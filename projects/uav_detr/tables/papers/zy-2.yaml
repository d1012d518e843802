title: "ZY-DETR, table 2: ablation"
data: VisDrone2019
classes: 10
split: test-dev
recipe: rtdetr-r18_visdrone
note: "The published FPS are of an RTX 3090."
published: [GFLOPs, params, AP, AP50, APs, APm, APl, FPS, size]
modules: [GradNet, IST-Fusion, FineGrained-Detect]
rows:
  - name: RT-DETR-R18
    config: rtdetr-r18_visdrone
    published: [57.0, 19.88, 0.203, 0.355, 0.112, 0.300, 0.352, 76.28, 77.0]
  - name: GradNet
    config: zy-detr-gradnet_visdrone
    modules: [GradNet]
    published: [50.0, 13.55, 0.208, 0.362, 0.117, 0.304, 0.387, 75.76, 52.9]
  - name: IST-Fusion
    config: zy-detr-ist_visdrone
    modules: [IST-Fusion]
    published: [57.1, 19.75, 0.206, 0.358, 0.114, 0.300, 0.374, 93.52, 76.5]
  - name: GradNet + IST-Fusion
    config: zy-detr-gradnet-ist_visdrone
    modules: [GradNet, IST-Fusion]
    published: [50.1, 13.40, 0.213, 0.368, 0.119, 0.311, 0.372, 92.65, 52.4]
  - name: ZY-DETR
    config: zy-detr_visdrone
    modules: [GradNet, IST-Fusion, FineGrained-Detect]
    published: [116.0, 15.46, 0.235, 0.402, 0.142, 0.336, 0.429, 59.31, 60.6]
    note: "Measured with the network that the paper describes; the published figures fit the one in the row 'ZY-DETR, as counted' of zy-2."
  - name: ZY-DETR, as counted
    config: zy-detr-tables_visdrone
    note: "Not a row of the paper: the network whose counts match its last row."
