kvlens: 1
name: kvquant3
description: KVQuant's parts at 3 bits. Keys are taken before RoPE, with a fitted codebook and one outlier a vector.
key: kvquant3_key
value: kvquant3_value
# KVQuant leaves the attention sink in 16 bits.
keep: {first: 1}
