"""Where jobs run: in this process, on workers, on Ray or on DDP ranks."""
