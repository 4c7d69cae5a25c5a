kvlens: 1
name: fp8_channel
description: FP8 E4M3 with a calibrated scale for each channel.
key: fp8_channel
value: fp8_channel
