"""Serial CPU kernels that release the GIL; callers bring their own threads."""
