kvlens: 1
name: fp8_attention
description: FP8 E4M3 for queries and probabilities as well as the cache, each row with its own scale.
key: fp8_absmax
value: fp8_absmax
attention: {queries: fp8, probabilities: fp8}
