kvlens: 1
name: wush4
description: WUSH-KV at 4 bits, as its perplexities were measured. Each head has a calibrated transform and a uniform grid.
key: wush4
value: wush4
keep: {first: 16, last: 128}
