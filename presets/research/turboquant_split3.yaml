kvlens: 1
name: turboquant_split3
description: The paper's split, with the largest quarter of the channels at 4 bits and the rest at 3.
key: turboquant_split3
value: turboquant_split3
