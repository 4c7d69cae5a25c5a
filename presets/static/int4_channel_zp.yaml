kvlens: 1
name: int4_channel_zp
description: 4-bit integers with a calibrated scale and zero point for each channel.
key: int4_channel_zp
value: int4_channel_zp
