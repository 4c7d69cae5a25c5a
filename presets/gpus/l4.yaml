kvlens_gpu: 1
title: NVIDIA L4 24 GB
device: NVIDIA L4
sources:
  - https://github.com/huggingface/huggingface.js, packages/tasks/src/hardware-nvidia.ts
  - https://github.com/VladislavDuma/gpu_specs
compute_capability: 8.9
memory_gib: 22.49  # with ECC on
bandwidth_gb_per_s: 300
matrix_tops: {bf16: 121, int8: 242, fp8: 242}
vector_tops: 30.3
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
