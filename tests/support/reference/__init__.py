"""Plain, slow implementations that share no code with gpuseg."""
