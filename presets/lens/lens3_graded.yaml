kvlens: 1
name: lens3_graded
description: KV Lens's best at 3 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded3
value: unbiased3
keep: {first: 4, last: 32}
