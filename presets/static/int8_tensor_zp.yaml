kvlens: 1
name: int8_tensor_zp
description: 8-bit integers with a calibrated scale and zero point for each layer.
key: int8_tensor_zp
value: int8_tensor_zp
