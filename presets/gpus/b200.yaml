kvlens_gpu: 1
title: NVIDIA B200 SXM 180 GB
device: NVIDIA B200
sources:
  - https://github.com/ai-dynamo/aiconfigurator, systems/b200_sxm.yaml
  - NVIDIA's HGX B200 datasheet, as others quote it, for the vector rate
compute_capability: 10.0
memory_gib: 180
bandwidth_gb_per_s: 7700
matrix_tops: {bf16: 2250, int8: 4500, fp8: 4500}
vector_tops: 75
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
