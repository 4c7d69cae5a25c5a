kvlens: 1
name: turboquant_mse2
description: The TurboQuant paper's quantizer at 2 bits, with a dense rotation and the exact codebook.
key: turboquant_mse2
value: turboquant_mse2
