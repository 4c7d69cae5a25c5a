kvlens: 1
name: kvquant4
description: KVQuant's parts at 4 bits. Keys are taken before RoPE, with a fitted codebook and one outlier a vector.
key: kvquant4_key
value: kvquant4_value
# KVQuant leaves the attention sink in 16 bits.
keep: {first: 1}
