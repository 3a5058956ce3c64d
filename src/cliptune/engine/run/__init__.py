"""What a run is made of, its folder, its processes, and the job that starts it."""
