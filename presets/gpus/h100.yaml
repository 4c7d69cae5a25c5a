kvlens_gpu: 1
title: NVIDIA H100 SXM 80 GB
device: NVIDIA H100 80GB HBM3
sources:
  - https://github.com/stas00/ml-engineering/blob/master/compute/accelerator/README.md
compute_capability: 9.0
memory_gib: 80
bandwidth_gb_per_s: 3350
matrix_tops: {bf16: 989, int8: 1979, fp8: 1979}
vector_tops: 67
# Fitted to KV Lens's kernels; see docs/estimates.md.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
