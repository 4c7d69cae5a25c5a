# Every key of preset format 1. Later releases must read this file as it is.
kvlens: 1
name: every-key
description: Static keys, three-bit values, and FP8 in one layer.
base: turboquant_4bit_nc
key: {code: int, bits: 8, scale: static, per: head}
value: {code: lloyd_max, bits: 3, rotation: hadamard, sign_seed: 7, norm_correction: true}
ignore: [0, -1, 10-12, 're:.*layers\.5\.', sliding_window]
overrides:
  - {layers: [2], value: fp8, attention: {queries: int8, query_scale: 0.25}}
keep: {first: 4, last: 16}
attention: {probabilities: fp8}
calibration:
  - side: key
    origin: calibrated
    model: tiny
    source: a text
    texts: [{tokens: 32, digests: ['00000000000000ff', '0000000000000001']}]
    layers:
      1: {scale: [0.5, 2]}
      2: {scale: !!binary AACAPwAAgEA=}
