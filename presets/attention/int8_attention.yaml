kvlens: 1
name: int8_attention
description: 8-bit integers for queries and probabilities as well as the cache, each row with its own scale.
key: int8_absmax
value: int8_absmax
attention: {queries: int8, probabilities: int8}
