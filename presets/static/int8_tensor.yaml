kvlens: 1
name: int8_tensor
description: 8-bit integers with a calibrated scale for each layer.
key: int8_tensor
value: int8_tensor
