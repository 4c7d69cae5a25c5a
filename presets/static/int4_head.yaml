kvlens: 1
name: int4_head
description: 4-bit integers with a calibrated scale for each head.
key: int4_head
value: int4_head
