"""`%kaji_replay`: a log, played like a film. It runs nothing."""
