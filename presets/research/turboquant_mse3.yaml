kvlens: 1
name: turboquant_mse3
description: The TurboQuant paper's quantizer at 3 bits, with a dense rotation and the exact codebook.
key: turboquant_mse3
value: turboquant_mse3
