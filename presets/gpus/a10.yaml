kvlens_gpu: 1
title: NVIDIA A10 24 GB
device: NVIDIA A10
sources:
  - https://github.com/huggingface/huggingface.js, packages/tasks/src/hardware-nvidia.ts
  - https://github.com/VladislavDuma/gpu_specs
compute_capability: 8.6
memory_gib: 22.49  # with ECC on
bandwidth_gb_per_s: 600
matrix_tops: {bf16: 125, int8: 250}
vector_tops: 31.2
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
