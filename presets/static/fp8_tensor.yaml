kvlens: 1
name: fp8_tensor
description: FP8 E4M3 with a calibrated scale for each layer.
key: fp8_tensor
value: fp8_tensor
