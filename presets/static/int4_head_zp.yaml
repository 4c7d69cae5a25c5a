kvlens: 1
name: int4_head_zp
description: 4-bit integers with a calibrated scale and zero point for each head.
key: int4_head_zp
value: int4_head_zp
