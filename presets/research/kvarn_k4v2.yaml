kvlens: 1
name: kvarn_k4v2
description: KVarN, with 4-bit keys and 2-bit values. Each tile of 128 tokens has a scale for each token and each channel.
key: kvarn4_key
value: kvarn2_value
keep: {first: 128}
