"""One item's traced program, compiled to vector code for a CPU or a kernel for a GPU."""
