kvlens: 1
name: int4_tensor
description: 4-bit integers with a calibrated scale for each layer.
key: int4_tensor
value: int4_tensor
