kvlens_gpu: 1
title: NVIDIA GeForce RTX 4060 Ti 16 GB
sources:
  - https://github.com/huggingface/huggingface.js, packages/tasks/src/hardware-nvidia.ts
  - https://github.com/VladislavDuma/gpu_specs
compute_capability: 8.9
memory_gib: 16
bandwidth_gb_per_s: 288
# With float32 sums, a GeForce card has half of the source's floating-point rates.
matrix_tops: {bf16: 44, int8: 177, fp8: 88}
vector_tops: 22.06
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
