kvlens: 1
name: int8_channel_zp
description: 8-bit integers with a calibrated scale and zero point for each channel.
key: int8_channel_zp
value: int8_channel_zp
