kvlens: 1
name: mxfp4_ggml
description: FP4 with a power of two for each 32 values, chosen and packed as ggml does.
key: mxfp4_ggml
value: mxfp4_ggml
