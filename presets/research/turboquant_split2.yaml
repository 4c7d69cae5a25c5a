kvlens: 1
name: turboquant_split2
description: The paper's split, with the largest quarter of the channels at 3 bits and the rest at 2.
key: turboquant_split2
value: turboquant_split2
