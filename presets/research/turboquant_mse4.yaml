kvlens: 1
name: turboquant_mse4
description: The TurboQuant paper's quantizer at 4 bits, with a dense rotation and the exact codebook.
key: turboquant_mse4
value: turboquant_mse4
