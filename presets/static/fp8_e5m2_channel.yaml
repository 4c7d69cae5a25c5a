kvlens: 1
name: fp8_e5m2_channel
description: FP8 E5M2 with a calibrated scale for each channel.
key: fp8_e5m2_channel
value: fp8_e5m2_channel
