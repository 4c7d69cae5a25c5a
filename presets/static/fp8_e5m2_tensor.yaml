kvlens: 1
name: fp8_e5m2_tensor
description: FP8 E5M2 with a calibrated scale for each layer.
key: fp8_e5m2_tensor
value: fp8_e5m2_tensor
