kvlens: 1
name: int8_head
description: 8-bit integers with a calibrated scale for each head.
key: int8_head
value: int8_head
