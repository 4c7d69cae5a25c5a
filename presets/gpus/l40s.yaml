kvlens_gpu: 1
title: NVIDIA L40S 48 GB
device: NVIDIA L40S
sources:
  - https://github.com/stas00/ml-engineering/blob/master/compute/accelerator/README.md
compute_capability: 8.9
memory_gib: 45  # with ECC on
bandwidth_gb_per_s: 864
matrix_tops: {bf16: 362, int8: 733, fp8: 733}
vector_tops: 91.6
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
