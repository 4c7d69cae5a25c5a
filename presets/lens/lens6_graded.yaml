kvlens: 1
name: lens6_graded
description: KV Lens's best at 6 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded6
value: unbiased6
keep: {first: 4, last: 32}
