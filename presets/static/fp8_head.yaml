kvlens: 1
name: fp8_head
description: FP8 E4M3 with a calibrated scale for each head.
key: fp8_head
value: fp8_head
