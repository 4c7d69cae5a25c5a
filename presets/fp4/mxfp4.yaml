kvlens: 1
name: mxfp4
description: FP4 with a power of two for each 32 values, chosen as compressed-tensors does.
key: mxfp4
value: mxfp4
