kvlens: 1
name: kivi2
description: KIVI at 2 bits. Keys are scaled by channel over 32 tokens, and values by token.
key: kivi2_key
value: kivi2_value
