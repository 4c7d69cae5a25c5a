kvlens: 1
name: lens4_graded
description: KV Lens's best at 4 bits, which its vLLM plugin serves. Each head spends its key bits where its queries look.
target: plugin
key: graded4
value: unbiased4
keep: {first: 4, last: 32}
