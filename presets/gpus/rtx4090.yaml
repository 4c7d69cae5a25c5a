kvlens_gpu: 1
title: NVIDIA GeForce RTX 4090 24 GB
device: NVIDIA GeForce RTX 4090
sources:
  - NVIDIA's Ada whitepaper, appendix A, with float32 sums, as others quote it
compute_capability: 8.9
memory_gib: 24
bandwidth_gb_per_s: 1008
matrix_tops: {bf16: 165.2, int8: 660.6, fp8: 330.3}
vector_tops: 82.6
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
