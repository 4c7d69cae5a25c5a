kvlens: 1
name: none
description: The unquantized cache, at 16 bits a value.
key: none
value: none
