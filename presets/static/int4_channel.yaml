kvlens: 1
name: int4_channel
description: 4-bit integers with a calibrated scale for each channel.
key: int4_channel
value: int4_channel
