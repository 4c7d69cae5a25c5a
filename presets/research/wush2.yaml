kvlens: 1
name: wush2
description: WUSH-KV at 2 bits, as its perplexities were measured. Each head has a calibrated transform and a uniform grid.
key: wush2
value: wush2
keep: {first: 16, last: 128}
