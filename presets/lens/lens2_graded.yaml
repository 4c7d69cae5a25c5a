kvlens: 1
name: lens2_graded
description: KV Lens's best at 2 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded2
value: unbiased2
keep: {first: 4, last: 32}
