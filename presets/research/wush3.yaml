kvlens: 1
name: wush3
description: WUSH-KV at 3 bits, as its perplexities were measured. Each head has a calibrated transform and a uniform grid.
key: wush3
value: wush3
keep: {first: 16, last: 128}
