# Written by tools/write_metafiles.py.
Collections:
- Name: RT-DETR
  README: docs/models.md
  Paper:
    Title: DETRs Beat YOLOs on Real-time Object Detection
    URL: https://arxiv.org/abs/2304.08069
Models:
- Name: rtdetr-fasternet_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-fasternet_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - fasternet_t0
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-lsknet_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-lsknet_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - LSKNet
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-mobilenetv4_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-mobilenetv4_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - mobilenetv4_conv_small
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-bifpn_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-bifpn_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - BiFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-cgdown_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-cgdown_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-cgrfpn_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-cgrfpn_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - CGRFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-hsfpn_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-hsfpn_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HSFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-ldconv_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-ldconv_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18-srfd_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18-srfd_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: rtdetr-r18_dota
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18_dota.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: DOTA
- Name: rtdetr-r18_dut
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18_dut.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: DUT-Anti-UAV
- Name: rtdetr-r18_tib
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18_tib.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: TIB
- Name: rtdetr-r18_visdrone
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-r18_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: rtdetr-repvit_detfly
  In Collection: RT-DETR
  Config: configs/rtdetr/rtdetr-repvit_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - repvit_m0_9
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
