# Every key of GPU profile format 1, for a card that does not exist. Later releases must read this file as it is.
kvlens_gpu: 1
title: Synthetic card
device: Synthetic 48GB
sources: [made up for a test]
memory_gib: 48
bandwidth_gb_per_s: 2000
matrix_tops: {bf16: 400, int8: 800, fp8: 800}
vector_tops: 40
compute_efficiency: 0.5
memory_efficiency: 0.8
matrix_overhead_us: 10
vector_overhead_us: 2
merge_overhead_us: 3
heads_per_read: 8
reread_speedup: 1.5
