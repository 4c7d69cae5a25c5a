kvlens: 1
name: kvquant2
description: KVQuant's parts at 2 bits. Keys are taken before RoPE, with a fitted codebook and one outlier a vector.
key: kvquant2_key
value: kvquant2_value
# KVQuant leaves the attention sink in 16 bits.
keep: {first: 1}
