# Written by tools/write_metafiles.py.
Collections:
- Name: FUR-DETR
  README: docs/models.md
  Paper:
    Title: 'FUR-DETR: A Lightweight Detection Model for Fixed-Wing UAV Recovery'
    URL: https://doi.org/10.3390/drones9050365
Models:
- Name: fur-detr-a_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-a_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr-ab_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-ab_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr-ac_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-ac_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - HybridEncoder
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr-b_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-b_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr-bc_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-bc_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ResNetVD
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr-c_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-c_detfly.py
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
- Name: fur-detr-demo_scenes
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-demo_scenes.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 8
    Batch Size: 8
- Name: fur-detr-nano_dut
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-nano_dut.py
  Metadata:
    Architecture:
    - SecondLook
    - mobilenetv4_conv_small.e2400_r224_in1k
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 4
    Training Data: DUT-Anti-UAV
- Name: fur-detr-plus_dut
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-plus_dut.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 8
    Training Data: DUT-Anti-UAV
- Name: fur-detr-s_dut
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr-s_dut.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - MuonAdamW
    Epochs: 100
    Batch Size: 8
    Training Data: DUT-Anti-UAV
- Name: fur-detr_detfly
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr_detfly.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: Det-Fly
- Name: fur-detr_dota
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr_dota.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: DOTA
- Name: fur-detr_dut
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr_dut.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: DUT-Anti-UAV
- Name: fur-detr_tib
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr_tib.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: TIB
- Name: fur-detr_visdrone
  In Collection: FUR-DETR
  Config: configs/fur_detr/fur-detr_visdrone.py
  Metadata:
    Architecture:
    - RTDETR
    - ParallelBackbone
    - AMFPN
    Training Techniques:
    - AdamW
    Epochs: 500
    Batch Size: 8
    Training Data: VisDrone
