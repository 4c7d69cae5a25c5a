kvlens: 1
name: lens5_graded
description: KV Lens's best at 5 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded5
value: unbiased5
keep: {first: 4, last: 32}
