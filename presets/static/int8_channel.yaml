kvlens: 1
name: int8_channel
description: 8-bit integers with a calibrated scale for each channel.
key: int8_channel
value: int8_channel
