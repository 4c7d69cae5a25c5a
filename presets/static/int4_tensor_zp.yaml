kvlens: 1
name: int4_tensor_zp
description: 4-bit integers with a calibrated scale and zero point for each layer.
key: int4_tensor_zp
value: int4_tensor_zp
