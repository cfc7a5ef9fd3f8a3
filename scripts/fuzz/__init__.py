"""A fuzzer for every parser of ckptscope."""
