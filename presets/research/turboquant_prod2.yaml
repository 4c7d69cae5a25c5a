kvlens: 1
name: turboquant_prod2
description: The paper's unbiased keys, one of whose 2 bits is QJL's, with the values of turboquant_mse2.
key: turboquant_prod2
value: turboquant_mse2
