kvlens: 1
name: int8_head_zp
description: 8-bit integers with a calibrated scale and zero point for each head.
key: int8_head_zp
value: int8_head_zp
