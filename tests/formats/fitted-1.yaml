kvlens: 1
name: fitted-1
description: "Edited from the built-in lens3_graded, with keys in graded3 and values in unbiased3; no layer is ignored; the first 4 and the last 32 tokens stay unquantized; it holds a calibration."
target: plugin
key:
  code: short_trellis
  bits: 3
  scale: unbiased
  rope_block: 256
  centre: true
  basis: graded
value:
  code: short_trellis
  bits: 3
  scale: unbiased
  rotation: hadamard
  sign_seed: 0
  centre: true
ignore: []
keep: {first: 4, last: 32}
calibration:
  - side: key
    codec: {code: short_trellis, bits: 3, scale: unbiased, rope_block: 256, centre: true, basis: graded}
    origin: calibrated
    model: {name: tiny, weights_id: 'ecc87feb8d3330cc', type: llama, layers: 2, kv_heads: 1, head_dim: 32}
    source: notes.txt (444 tokens)
    texts:
      - {tokens: 444, digests: ['0087bf80ac4d9313', 'e19f7cf4220f1b59', 'b7cb9ea990010b84', '6c0f0eb713021658', '79c4586bdb1a2d49'], ngrams: !!binary "2m6Hm8j3vTcnTReRRzHh1wwr1IeSbSBnLeypadDQ0hQDs0xheLNygMMrKkkUY6cZ+b5Gt70+gVO2ZlkBHA8Qo2044S8Cp+81cYzbZPfQ2xL8HtfFi7FVMC+Dub7LsGufPC/sb8aE"}
    fits: {file: fitted-1.yaml.fits, id: '3d8ccb6ac9f6e5a8'}
  - side: value
    codec: {code: short_trellis, bits: 3, scale: unbiased, rotation: hadamard, sign_seed: 0, centre: true}
    origin: calibrated
    model: {name: tiny, weights_id: 'ecc87feb8d3330cc', type: llama, layers: 2, kv_heads: 1, head_dim: 32}
    source: notes.txt (444 tokens)
    texts:
      - {tokens: 444, digests: ['0087bf80ac4d9313', 'e19f7cf4220f1b59', 'b7cb9ea990010b84', '6c0f0eb713021658', '79c4586bdb1a2d49'], ngrams: !!binary "2m6Hm8j3vTcnTReRRzHh1wwr1IeSbSBnLeypadDQ0hQDs0xheLNygMMrKkkUY6cZ+b5Gt70+gVO2ZlkBHA8Qo2044S8Cp+81cYzbZPfQ2xL8HtfFi7FVMC+Dub7LsGufPC/sb8aE"}
    fits: {file: fitted-1.yaml.fits, id: '00bc6a3f777b6526'}
