kvlens: 1
name: kivi4
description: KIVI at 4 bits. Keys are scaled by channel over 32 tokens, and values by token.
key: kivi4_key
value: kivi4_value
