kvlens: 1
name: lens7_graded
description: KV Lens's best at 7 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded7
value: unbiased7
keep: {first: 4, last: 32}
