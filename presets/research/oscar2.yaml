kvlens: 1
name: oscar2
description: OSCAR at 2 bits. Each layer has a calibrated rotation, and each vector is clipped before it is rounded.
key: oscar2_key
value: oscar2_value
keep: {first: 64, last: 256}
