"""Full and incremental checkpoints, and the command that summarises one."""
