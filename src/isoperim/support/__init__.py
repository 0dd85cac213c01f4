"""What every layer needs: errors, threads, compilation, progress and safe writes."""
