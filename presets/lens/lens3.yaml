kvlens: 1
name: lens3
description: KV Lens's own, which its vLLM plugin serves. Centred, rotated and trellis-coded, with 4-bit keys and 2-bit values.
target: plugin
key: balanced4
value: centred2
# As the TurboQuant presets do, so that the two compare directly.
ignore: [0, 1, -2, -1]
