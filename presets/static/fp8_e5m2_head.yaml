kvlens: 1
name: fp8_e5m2_head
description: FP8 E5M2 with a calibrated scale for each head.
key: fp8_e5m2_head
value: fp8_e5m2_head
