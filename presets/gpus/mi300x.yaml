kvlens_gpu: 1
title: AMD Instinct MI300X 192 GB
sources:
  - https://github.com/stas00/ml-engineering/blob/master/compute/accelerator/README.md
vendor: amd
memory_gib: 192
bandwidth_gb_per_s: 5300
matrix_tops: {bf16: 1300, int8: 2600, fp8: 2600}
vector_tops: 163.4
# Not measured on this GPU: these are the H100's.
compute_efficiency: 0.7
memory_efficiency: 0.91
matrix_overhead_us: 18
vector_overhead_us: 2
merge_overhead_us: 4
heads_per_read: 8
reread_speedup: 1.55
