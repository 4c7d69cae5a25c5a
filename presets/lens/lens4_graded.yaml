kvlens: 1
name: lens4_graded
description: KV Lens's best at 4 bits, which no engine serves. Each head spends its key bits where its queries look.
key: graded4
value: unbiased4
keep: {first: 4, last: 32}
