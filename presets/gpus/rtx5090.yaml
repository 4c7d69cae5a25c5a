kvlens_gpu: 1
title: NVIDIA GeForce RTX 5090 32 GB
device: NVIDIA GeForce RTX 5090
sources:
  - https://github.com/huggingface/huggingface.js, packages/tasks/src/hardware-nvidia.ts
  - https://github.com/VladislavDuma/gpu_specs
compute_capability: 12.0
memory_gib: 32
bandwidth_gb_per_s: 1792
# With float32 sums, a GeForce card has half of the source's floating-point rates.
matrix_tops: {bf16: 209.5, int8: 838, fp8: 419}
vector_tops: 104.8
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
