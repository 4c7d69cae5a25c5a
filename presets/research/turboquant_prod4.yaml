kvlens: 1
name: turboquant_prod4
description: The paper's unbiased keys, one of whose 4 bits is QJL's, with the values of turboquant_mse4.
key: turboquant_prod4
value: turboquant_mse4
