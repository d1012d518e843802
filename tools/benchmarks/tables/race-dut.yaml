title: The same time on DUT-Anti-UAV
recipe: &ours fur-detr-nano_dut
race: {minutes: 20}
note: The configs start from the same ImageNet backbone. Ours was tuned over many more runs than the peers were.
rows:
  - {name: *ours, config: *ours}
  - name: RTMDet head on MobileNetV4
    config: rtmdet-mobilenetv4_dut
    learning_rates: [0.002, 0.005]
  - name: RTMDet head from stride 8
    note: Without stride 4 it gets more steps.
    config: rtmdet-mobilenetv4_dut
    options: {model.neck.start_level: 1, model.neck.num_outs: 3, model.bbox_head.anchor_generator.strides: [8, 16, 32]}
    learning_rates: [0.002, 0.005]
  - {name: YOLO11n, yolo: yolo11n, options: {optimizer: AdamW}, learning_rates: [0.001, 0.003], note: With AdamW.}
  - {name: YOLO26n, yolo: yolo26n, options: {optimizer: MuSGD}, learning_rates: [0.01, 0.03], note: With MuSGD.}
