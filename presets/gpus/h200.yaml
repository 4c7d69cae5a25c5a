kvlens_gpu: 1
title: NVIDIA H200 SXM 141 GB
device: NVIDIA H200
sources:
  - https://github.com/stas00/ml-engineering/blob/master/compute/accelerator/README.md
compute_capability: 9.0
memory_gib: 141
bandwidth_gb_per_s: 4800
matrix_tops: {bf16: 989, int8: 1979, fp8: 1979}
vector_tops: 67
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
