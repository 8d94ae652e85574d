"""All that is there for speed alone: blocks, chunks, cores, reductions and hints to XLA."""
