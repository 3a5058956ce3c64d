"""For researchers: tables of runs, the papers' protocols, the study and the benchmark."""
