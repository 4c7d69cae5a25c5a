kvlens: 1
name: turboquant_prod3
description: The paper's unbiased keys, one of whose 3 bits is QJL's, with the values of turboquant_mse3.
key: turboquant_prod3
value: turboquant_mse3
