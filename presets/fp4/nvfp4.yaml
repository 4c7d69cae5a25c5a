kvlens: 1
name: nvfp4
description: FP4 with an FP8 scale for each 16 values, under a calibrated scale for each layer.
key: nvfp4
value: nvfp4
