kvlens: 1
name: lens4
description: KV Lens's own, which its vLLM plugin serves. Centred, rotated and trellis-coded, with 5-bit keys and 3-bit values.
target: plugin
key: balanced5
value: centred3
# As the TurboQuant presets do, so that the two compare directly.
ignore: [0, 1, -2, -1]
