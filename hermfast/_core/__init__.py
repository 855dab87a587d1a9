"""What every part needs: checks, limits, back ends, threads, tiles, progress and signals."""
