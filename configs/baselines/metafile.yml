# Written by tools/write_metafiles.py.
Collections:
- Name: Baselines
  README: docs/baselines.md
Models:
- Name: atss-r50-fpn_detfly
  In Collection: Baselines
  Config: configs/baselines/atss-r50-fpn_detfly.py
  Metadata:
    Architecture:
    - ATSS
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: cascade-rcnn-r50-fpn_detfly
  In Collection: Baselines
  Config: configs/baselines/cascade-rcnn-r50-fpn_detfly.py
  Metadata:
    Architecture:
    - CascadeRCNN
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: cascade-rcnn-r50-fpn_visdrone
  In Collection: Baselines
  Config: configs/baselines/cascade-rcnn-r50-fpn_visdrone.py
  Metadata:
    Architecture:
    - CascadeRCNN
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: dino-r50_visdrone
  In Collection: Baselines
  Config: configs/baselines/dino-r50_visdrone.py
  Metadata:
    Architecture:
    - DINO
    - ResNet
    - ChannelMapper
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: faster-rcnn-r50-c4_detfly
  In Collection: Baselines
  Config: configs/baselines/faster-rcnn-r50-c4_detfly.py
  Metadata:
    Architecture:
    - FasterRCNN
    - ResNet
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: faster-rcnn-r50-fpn_detfly
  In Collection: Baselines
  Config: configs/baselines/faster-rcnn-r50-fpn_detfly.py
  Metadata:
    Architecture:
    - FasterRCNN
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: faster-rcnn-r50-fpn_visdrone
  In Collection: Baselines
  Config: configs/baselines/faster-rcnn-r50-fpn_visdrone.py
  Metadata:
    Architecture:
    - FasterRCNN
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: grid-rcnn-r50-fpn_detfly
  In Collection: Baselines
  Config: configs/baselines/grid-rcnn-r50-fpn_detfly.py
  Metadata:
    Architecture:
    - GridRCNN
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: retinanet-r50-fpn_detfly
  In Collection: Baselines
  Config: configs/baselines/retinanet-r50-fpn_detfly.py
  Metadata:
    Architecture:
    - RetinaNet
    - ResNet
    - FPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtmdet-m_detfly
  In Collection: Baselines
  Config: configs/baselines/rtmdet-m_detfly.py
  Metadata:
    Architecture:
    - RTMDet
    - CSPNeXt
    - CSPNeXtPAFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtmdet-mobilenetv4_dut
  In Collection: Baselines
  Config: configs/baselines/rtmdet-mobilenetv4_dut.py
  Metadata:
    Architecture:
    - RTMDet
    - mobilenetv4_conv_small.e2400_r224_in1k
    - FPN
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 8
    Training Data: DUT-Anti-UAV
- Name: ssd512_detfly
  In Collection: Baselines
  Config: configs/baselines/ssd512_detfly.py
  Metadata:
    Architecture:
    - SingleStageDetector
    - SSDVGG
    - SSDNeck
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: yolov3-d53_detfly
  In Collection: Baselines
  Config: configs/baselines/yolov3-d53_detfly.py
  Metadata:
    Architecture:
    - YOLOV3
    - Darknet
    - YOLOV3Neck
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: yolox-s_detfly
  In Collection: Baselines
  Config: configs/baselines/yolox-s_detfly.py
  Metadata:
    Architecture:
    - YOLOX
    - CSPDarknet
    - YOLOXPAFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
