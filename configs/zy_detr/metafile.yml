# Written by tools/write_metafiles.py.
Collections:
- Name: ZY-DETR
  README: docs/models.md
Models:
- Name: zy-detr-gradnet-ist_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-gradnet-ist_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr-gradnet_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-gradnet_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr-ist_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-ist_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr-plus_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-plus_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr-s_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-s_visdrone.py
  Metadata:
    Architecture:
    - ScaledZYDETR
    - TimmBackbone
    - ISTFusion
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr-tables_dota
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-tables_dota.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: DOTA
- Name: zy-detr-tables_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr-tables_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
- Name: zy-detr_detfly
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: Det-Fly
- Name: zy-detr_dota
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr_dota.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: DOTA
- Name: zy-detr_dut
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr_dut.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: DUT-Anti-UAV
- Name: zy-detr_tib
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr_tib.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: TIB
- Name: zy-detr_visdrone
  In Collection: ZY-DETR
  Config: configs/zy_detr/zy-detr_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - GradNet
    - ISTFusion
    Training Techniques:
    - AdamW
    Epochs: 200
    Batch Size: 4
    Training Data: VisDrone
